"""Triage of mail, and its routing to customers."""

import pytest
from aiohttp import web

from tests.support.inbox import HARLOW, NORDWERK, RELEVANT_VERDICT, open_inbox_client
from tests.support.model import build_call

UNKNOWN_SENDER = "someone@unknown.example"


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    with open_inbox_client(tmp_path_factory.mktemp("inbox")) as client:
        yield client


@pytest.mark.parametrize(
    ("sender", "headers", "reason"),
    [
        ("MAILER-DAEMON@nordwerk.example", {}, "bounce"),
        (NORDWERK, {"Auto_Submitted": "auto-replied"}, "automatic"),
        (NORDWERK, {"List_Id": "<news.nordwerk.example>"}, "mailing list"),
        ("Sales@Brandvik.example", {}, "our own"),
    ],
)
def test_mail_is_skipped_by_its_headers_without_a_model_request(inbox, sender, headers, reason):
    mail = inbox.receive_mail(sender, **headers)
    assert mail["state"] == "aside" and reason in mail["reason"]
    assert mail["reason"] in inbox.get_page("/inbox/?show=aside")
    assert inbox.get_model_requests(mail, triage=True) == []


def test_triage_model_has_no_tools_and_a_user_can_override_it(inbox):
    verdict = '```json\n{"relevant": false, "reason": "It is an invitation."}\n```'
    mail = inbox.wait_for_mail_state(
        inbox.receive_mail(UNKNOWN_SENDER, verdict=verdict, Auto_Submitted="no"), "aside"
    )
    [request] = inbox.get_model_requests(mail, triage=True)
    assert not request.get("tools") and "Requests for quotes" in str(request["messages"][0])
    assert "It is an invitation." in inbox.get_page(f"/inbox/mail/{mail['id']}/")

    assert inbox.decide_mail(mail, "accept")["state"] == "unrouted"
    assert inbox.decide_mail(mail, "aside")["state"] == "aside"


def test_failed_triage_waits_for_a_retry(inbox):
    async def send_error(request):
        return web.json_response({"error": {"message": "No credit is left."}}, status=400)

    mail = inbox.wait_for_mail_state(
        inbox.receive_mail(UNKNOWN_SENDER, verdict=send_error), "failed"
    )
    assert "No credit is left" in mail["reason"] and mail["retry_at"]
    assert mail["subject"] in inbox.get_page("/needs-you/")

    inbox.model.scripts[True, mail["subject"]] = [
        build_call("bash", command="id"),
        "I cannot tell.",
    ]
    inbox.decide_mail(mail, "retry")
    assert "no verdict" in inbox.wait_for_mail_state(mail, "failed")["reason"]
    assert "uid=" not in str(inbox.get_model_requests(mail, triage=True))

    inbox.model.scripts[True, mail["subject"]] = [RELEVANT_VERDICT]
    settings = {"profile": "parts", "relevance": "Requests for quotes.", "folder": "INBOX"}
    settings |= {"imap_port": 993, "imap_security": "tls", "smtp_port": 465, "smtp_security": "tls"}
    assert "Saved." in inbox.post("/inbox/settings/", address="sales@brandvik.example", **settings)
    assert inbox.wait_for_mail_state(mail, "unrouted")["reason"] == "It asks for a quote."


@pytest.mark.parametrize(
    ("sender", "headers", "expected_reason"),
    [
        (UNKNOWN_SENDER, {}, "No customer lists"),
        ("x@nordwerk.example.unknown.example", {}, "No customer lists"),
        (f'"{NORDWERK}" <{UNKNOWN_SENDER}>', {}, "No customer lists"),
        (UNKNOWN_SENDER, {"Reply_To": NORDWERK}, "No customer lists"),
        (f"{NORDWERK}, {HARLOW}", {}, "several senders"),
        (NORDWERK, {"Authentication_Results": "mx; dmarc=fail"}, "failed authentication"),
    ],
)
def test_unverified_sender_requires_manual_routing(inbox, sender, headers, expected_reason):
    mail = inbox.accept_mail(sender, **headers)
    assert (mail["state"], mail["case_id"]) == ("unrouted", None)
    assert expected_reason in inbox.get_page(f"/inbox/mail/{mail['id']}/")
    assert mail["subject"] in inbox.get_page("/needs-you/")


def add_customer(inbox, reference, senders):
    return inbox.post("/inbox/customers/new/", name=reference, reference=reference, senders=senders)


def test_ambiguous_sender_requires_manual_routing(inbox):
    sender = "buyer@group.example"
    for reference in ("North", "South"):
        add_customer(inbox, reference, sender)
    add_customer(inbox, "Group", "group.example")
    first = inbox.accept_mail(sender)
    second = inbox.accept_mail(sender, References=first["message_id"])
    assert "listed for North and South" in inbox.get_page(f"/inbox/mail/{first['id']}/")

    # The reply is routed before its parent mail.
    second = inbox.decide_mail(
        second, "accept", customer=inbox.get_customer_id("South"), remember="on"
    )
    assert inbox.get_mail_row(first)["case_id"] == second["case_id"]
    assert "· South" in inbox.get_case_page(first)
    assert "already" in inbox.post(f"/inbox/mail/{first['id']}/decide/", action="aside")


def test_unrouted_mail_is_routed_once_one_customer_has_its_domain(inbox):
    mail = inbox.accept_mail("buyer@twins.example")
    for reference in ("Castor", "Pollux"):
        add_customer(inbox, reference, "twins.example")
    assert "· Castor" in inbox.get_case_page(mail)

    later = inbox.accept_mail("buyer@twins.example")
    assert "has cases" in inbox.post(f"/inbox/customers/{inbox.get_customer_id('Castor')}/remove/")
    assert inbox.get_mail_row(later)["state"] == "unrouted"
    inbox.post(f"/inbox/customers/{inbox.get_customer_id('Pollux')}/remove/")
    assert "· Castor" in inbox.get_case_page(later)


def test_public_mail_domain_is_rejected_as_a_customer_sender(inbox):
    assert "Anyone can write from gmail.com" in add_customer(inbox, "Public", "@Gmail.com")
