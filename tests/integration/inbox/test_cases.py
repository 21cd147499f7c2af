"""Case scheduling, draft versions and the sources of figures."""

import asyncio
import re
import threading

import pytest
from aiohttp import web

from runtime_manager.broker.scripted_model import Reply, stream_scripted_reply
from tests.support.inbox import (
    HARLOW,
    NORDWERK,
    find_flagged_figures,
    open_inbox_client,
    wrap_draft,
)
from tests.support.model import build_call
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def inbox(tmp_path_factory):
    with open_inbox_client(tmp_path_factory.mktemp("inbox")) as client:
        yield client


def test_figures_link_to_their_sources_or_are_flagged(inbox):
    text = (
        "Anfrage 4471: 20 Stück HP-200, Liste 1.850,00 €, netto EUR 1628.\n"
        "Ihr Zielpreis: 999,00 €. Versand 49,90 €, dazu ZZ-777 am 1. März 2031."
    )
    steps = [
        Reply("I think that shipping is 49.90.", (("erp", {"args": ["part", "HP-200"]}),)),
        build_call("erp", args=["part", "ZZ-777"]),  # Its error repeats the number.
        f"Please check the shipping.{wrap_draft(text)}",
    ]
    mail = inbox.accept_mail(NORDWERK, *steps, text="Anfrage 4471: 20 Stk. hp200, Ziel 999 Euro")
    draft, page = inbox.wait_for_draft(mail), inbox.get_case_page(mail)
    assert (draft["note"], draft["recipient"]) == ("Please check the shipping.", NORDWERK)
    assert find_flagged_figures(page) == ["49,90", "ZZ-777", "1. März 2031"]
    assert "Only the customer's own mail has this price: 999,00." in page

    links = dict(re.findall(r'<b>([^<]+)</b><div><a href="([^"]+)"', page))
    assert links["4471"] == f"/inbox/mail/{mail['id']}/"
    assert links["1.850,00"] == links["1628"]
    assert links["1628"].startswith(f"/sessions/{inbox.get_session_id(mail)}/?at=")
    assert f"#draft-{draft['id']}" in inbox.get_page("/needs-you/")


def test_reply_continues_the_session_and_new_drafts_preserve_edits(inbox):
    first = inbox.accept_mail(NORDWERK, wrap_draft("First offer."))
    draft = inbox.wait_for_draft(first)
    draft_url, edit_form = (
        f"/inbox/drafts/{draft['id']}/",
        {"action": "save", "recipient": NORDWERK},
    )
    inbox.post(draft_url, base=draft["current_id"], text="My own words, 77 €.", **edit_form)
    assert find_flagged_figures(inbox.get_case_page(first)) == ["77"]

    inbox.model.scripts[False, "Make it shorter"] = [wrap_draft("Shorter offer.")]
    inbox.post(f"/inbox/cases/{first['case_id']}/revise/", wish="Make it shorter")
    assert inbox.wait_for_draft(first, versions=3)["text"] == "My own words, 77 €."
    assert "There is a newer version" in inbox.get_case_page(first)

    # A reply to the draft, from another address of the same customer.
    headers = {"In_Reply_To": draft["message_id"], "text": "Yes, twenty."}
    reply = inbox.receive_mail("other@nordwerk.example", wrap_draft("Second offer."), **headers)
    assert inbox.wait_for_draft(reply)["text"].startswith("Second offer.")
    assert inbox.get_session_id(reply) == inbox.get_session_id(
        first
    ) and not inbox.get_model_requests(reply, triage=True)
    messages = inbox.get_model_requests(reply)[-1]["messages"]
    assert "First offer." in str(messages) and "My own words" in str(messages[-1])
    assert [inbox.wait_for_draft(first)[name] for name in ("state", "text")] == [
        "open",
        "My own words, 77 €.",
    ]

    [offered_version] = inbox.panel.query("SELECT id FROM inbox_version WHERE text LIKE 'Shorter%'")
    inbox.post(draft_url, version=offered_version["id"])
    assert inbox.wait_for_draft(first)["text"].startswith("Shorter offer.")
    assert "My own words" in inbox.get_case_page(first)


def test_cases_are_queued_leave_a_worker_free_and_are_isolated_by_customer(inbox, project):
    released = threading.Event()

    async def reply_after_release(request):
        while not released.is_set():
            await asyncio.sleep(0.02)
        return await stream_scripted_reply(lambda _: Reply(wrap_draft("At last.")), request)

    first = inbox.accept_mail(NORDWERK, reply_after_release)
    thread_headers = dict.fromkeys(["References", "In_Reply_To", "Message_ID"], first["message_id"])
    other_customer_mail, third = (
        inbox.accept_mail(HARLOW, reply_after_release, **thread_headers),
        inbox.accept_mail(HARLOW, reply_after_release),
    )
    try:
        wait_until(
            lambda: (
                inbox.get_model_requests(first) and inbox.get_model_requests(other_customer_mail)
            )
        )
        tab, prompt = inbox.panel.open_session(project), "A person's own question"
        tab.send(prompt)
        wait_until(lambda: inbox.model.get_requests(prompt))
        assert inbox.get_mail_row(third)["state"] == "queued"
        assert "waiting for a worker" in inbox.get_case_page(third)
    finally:
        released.set()
    assert (
        len({inbox.wait_for_draft(mail)["case_id"] for mail in (first, other_customer_mail, third)})
        == 3
    )
    assert first["subject"] not in str(inbox.get_model_requests(other_customer_mail))


def test_case_without_a_draft_is_pending_and_can_be_continued(inbox):
    async def send_error(request):
        return web.json_response({"error": {"message": "No credit is left."}}, status=400)

    mail = inbox.accept_mail(HARLOW, send_error)
    wait_until(lambda: "No credit is left" in inbox.get_page("/needs-you/"))
    assert "The agent did not finish" in inbox.get_case_page(mail)

    inbox.model.scripts[False, "Continue where"] = [f"The ERP is down.{wrap_draft('')}"]
    inbox.panel.post(f"/sessions/{inbox.get_session_id(mail)}/continue/").raise_for_status()
    wait_until(
        lambda: "The agent wrote no draft. The ERP is down." in inbox.get_page("/needs-you/")
    )

    inbox.model.scripts[False, "Once more"] = ["<draft>The price is"]
    inbox.post(f"/inbox/cases/{mail['case_id']}/revise/", wish="Once more")
    assert "cut short" in inbox.wait_for_draft(mail)["note"]
    assert "The ERP is down" not in inbox.get_page("/needs-you/")
