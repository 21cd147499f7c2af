"""The flow from a delivered mail to a draft in Drafts, and to exactly one send."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing

import pytest

from runtime_manager.broker.scripted_model import Conversation
from tests.support.mail import ADDRESS, CUSTOMER, Dovecot, InboxModel, MailboxTestClient
from tests.support.panel import Panel
from tests.support.waiting import wait_until

DRAFT = "Grüße: 20 HP-200."


@pytest.fixture(scope="module")
def model():
    with closing(InboxModel()) as server:
        yield server


@pytest.fixture(scope="module")
def dovecot():
    with closing(Dovecot()) as server:
        yield server


@pytest.fixture(scope="module")
def panel(tmp_path_factory, dovecot, model):
    with closing(Panel(tmp_path_factory.mktemp("panel"), extra_ca=dovecot.ca_file)) as panel:
        yield panel.start().sign_in().add_channel(model.url)
    assert "Traceback" not in panel.log.read_text()


@pytest.fixture
def inbox(panel, dovecot):
    with closing(MailboxTestClient(panel, dovecot)) as client:
        yield client.connect()
    # Mark the drafts as synchronized, or they would be appended to the next test's mailbox.
    panel.query("update inbox_draft set filed = 1")


def test_mail_is_drafted_edited_sent_and_followed_up(inbox, dovecot, model):
    inbox.connect(imap_security="tls", imap_port=dovecot.tls_port)
    mailbox, subject, message_id = inbox.mailbox, "Anfrage Düsen", f"<{'a' * 90}@nordwerk.example>"
    draft = inbox.request_draft(subject, Message_ID=message_id, References="<0@nordwerk.example>")
    [mailbox_draft] = mailbox.list_mails(mailbox.DRAFTS)
    assert (mailbox_draft["To"], mailbox_draft["Subject"]) == (CUSTOMER, f"Re: {subject}")
    assert mailbox_draft["From"] == f'"Müller, Sales" <{ADDRESS}>'
    assert dict(mailbox_draft.raw_items())["In-Reply-To"] == message_id
    assert mailbox_draft["References"] == f"<0@nordwerk.example> {message_id}"
    assert (mailbox.list_drafts(), inbox.smtp.received) == ([DRAFT], [])
    assert mailbox.list_flags(mailbox.DRAFTS) == [{rb"\Draft", rb"\Seen"}]

    edited = f"Für Sie: {'1.850,00 € ' * 20}\r\n.\r\nFrom us"
    inbox.submit_draft_action("save", draft, text=edited)
    draft = inbox.wait_for_synced_draft(subject)
    assert mailbox.list_drafts() == [edited]

    assert f"Sent to {CUSTOMER}." in inbox.submit_draft_action("send", draft)
    assert inbox.wait_for_synced_draft(subject)["state"] == "sent"
    [envelope], [sent] = inbox.smtp.received, inbox.smtp.list_mails()
    assert (envelope.mail_from, envelope.rcpt_tos) == (ADDRESS, [CUSTOMER])
    assert (sent.get_content().strip(), sent["In-Reply-To"]) == (edited, message_id)
    assert max(map(len, sent.get_payload().splitlines())) <= 78
    assert mailbox.list_drafts() == []
    assert [message["Message-ID"] for message in mailbox.list_mails("Sent")] == [sent["Message-ID"]]

    follow_up = inbox.request_draft(
        f"AW: {subject}", text="Make it 50.", In_Reply_To=sent["Message-ID"]
    )
    assert follow_up["case_id"] == draft["case_id"]
    first, second = Conversation(model.requests[-1]["messages"]).prompts
    assert "Please quote 20 HP-200." in first
    assert "Make it 50." in second
    assert "Für Sie" in second
    assert mailbox.list_mails(mailbox.DRAFTS)[0]["Subject"] == f"AW: {subject}"
    assert (len(inbox.smtp.received), mailbox.list_flags()) == (1, [set(), set()])


def test_concurrent_sends_deliver_one_mail_and_report_no_failure(inbox):
    draft = inbox.request_draft("Double click")
    with ThreadPoolExecutor() as executor:
        pages = list(
            executor.map(
                lambda _: inbox.submit_draft_action("send", draft, text="Edited."), range(4)
            )
        )
    assert not any("Nothing was sent" in page for page in pages)
    assert "no longer open: sent" in inbox.submit_draft_action("send", draft)
    assert [message.get_content().strip() for message in inbox.smtp.list_mails()] == ["Edited."]
    inbox.wait_for_synced_draft("Double click")
    assert len(inbox.mailbox.list_mails("Sent")) == 1


def test_smtp_rejection_keeps_the_draft_open_and_a_lost_response_is_unknown(inbox):
    smtp, draft = inbox.smtp, inbox.request_draft("Outcomes")
    smtp.on_recipient = lambda: "550 No such user"
    assert "Nothing was sent. The SMTP server 127.0.0.1 refused the recipient: No such user" in (
        inbox.submit_draft_action("send", draft)
    )
    smtp.on_recipient, smtp.on_mail = lambda: None, lambda: "451 Try later"
    assert "Nothing was sent. The SMTP server 127.0.0.1 answered 451" in inbox.submit_draft_action(
        "send", draft
    )
    assert (inbox.wait_for_synced_draft("Outcomes")["state"], inbox.mailbox.list_drafts()) == (
        "open",
        [DRAFT],
    )

    smtp.received.clear()
    smtp.on_mail = smtp.abort_connection
    assert "It is unknown whether the mail was sent." in inbox.submit_draft_action("send", draft)
    assert "Outcome unknown" in inbox.panel.get("/needs-you/").text
    assert "no longer open: outcome unknown" in inbox.submit_draft_action("send", draft)
    assert (inbox.wait_for_synced_draft("Outcomes")["state"], inbox.mailbox.list_drafts()) == (
        "unknown",
        [],
    )
    inbox.submit_draft_action("sent", draft)
    assert inbox.wait_for_synced_draft("Outcomes")["state"] == "sent"
    assert (len(smtp.received), len(inbox.mailbox.list_mails("Sent"))) == (1, 1)


def test_draft_changed_in_a_mail_client_is_preserved_and_not_sent(inbox):
    mailbox, draft = inbox.mailbox, inbox.request_draft("In a mail program")
    [mailbox_draft] = mailbox.list_mails(mailbox.DRAFTS)
    mailbox_draft.set_content("My own words.")
    mailbox.delete_all_mails(mailbox.DRAFTS)
    mailbox.deliver(mailbox_draft.as_bytes(), mailbox_name=mailbox.DRAFTS)
    assert "Its copy has left the mailbox's Drafts" in inbox.submit_draft_action("send", draft)
    assert "no longer open" in inbox.submit_draft_action("send", draft)

    inbox.submit_draft_action("reopen", draft)
    inbox.wait_for_synced_draft("In a mail program")
    assert mailbox.list_drafts() == ["My own words.", DRAFT]
    mailbox.delete_all_mails(mailbox.DRAFTS)
    inbox.submit_draft_action("save", draft, text="Edited here.")
    draft = inbox.wait_for_synced_draft("In a mail program")
    assert "Its copy has left" in draft["problem"]

    mailbox.delete_all_mails(mailbox.DRAFTS)
    inbox.submit_draft_action("send", draft)
    inbox.submit_draft_action("sent", draft)
    assert inbox.wait_for_synced_draft("In a mail program")["state"] == "sent"
    assert (inbox.smtp.received, mailbox.list_mails("Sent")) == ([], [])


def test_drafts_resynchronize_after_an_outage_and_a_uidvalidity_change(inbox):
    draft = inbox.request_draft("Outage")
    inbox.imap_proxy.is_down = True
    inbox.mailbox.reset_uids(inbox.mailbox.DRAFTS)
    inbox.submit_draft_action("save", draft, text="Edited.", recipient="jörg@büro.example")
    wait_until(
        lambda: "not in the mailbox's Drafts yet" in inbox.query_drafts("Outage")[0]["problem"]
    )
    inbox.imap_proxy.is_down = False
    inbox.save_settings()
    draft = inbox.wait_for_synced_draft("Outage")
    assert (draft["problem"], inbox.mailbox.list_drafts()) == ("", ["Edited."])
    inbox.imap_proxy.is_down = True
    assert "Sent to" in inbox.submit_draft_action("send", draft)
    assert inbox.smtp.received[0].rcpt_tos == ["jörg@xn--bro-hoa.example"]
