"""Polling of a real IMAP mailbox. No profile is selected, so mail is stored but not processed."""

from contextlib import closing
from datetime import UTC, datetime, timedelta
from email.utils import format_datetime

import pytest

from tests.support.mail import (
    PASSWORD,
    Dovecot,
    MailboxTestClient,
    SmtpServer,
    build_email,
    find_free_port,
)
from tests.support.panel import Panel
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def dovecot():
    with closing(Dovecot()) as server:
        yield server


@pytest.fixture(scope="module")
def panel(tmp_path_factory, dovecot):
    directory = tmp_path_factory.mktemp("panel")
    with closing(Panel(directory, extra_ca=dovecot.ca_file)) as panel:
        yield panel.start().sign_in()
    assert "Traceback" not in panel.log.read_text()
    assert "CANARY" not in panel.log.read_text()


@pytest.fixture
def inbox(panel, dovecot):
    with closing(MailboxTestClient(panel, dovecot, agent=False)) as client:
        yield client


def deliver_and_wait(inbox, subject):
    """Mail is ingested in order, so all earlier mail has been processed on return."""
    inbox.mailbox.deliver(build_email(subject))
    wait_until(lambda: inbox.query_mails(subject))


def get_past_time(days):
    return datetime.now(UTC) - timedelta(days=days)


def deliver_backdated(inbox, subject, days):
    mail = build_email(subject, Date=format_datetime(get_past_time(days)))
    inbox.mailbox.deliver(mail, received_at=get_past_time(days))


@pytest.mark.parametrize("security", ["tls", "starttls"])
def test_new_mail_is_fetched_without_changing_flags(inbox, dovecot, security):
    port = dovecot.tls_port if security == "tls" else dovecot.port
    inbox.connect(imap_security=security, imap_port=port)
    deliver_and_wait(inbox, f"First by {security}")
    deliver_and_wait(inbox, f"Second by {security}")
    assert inbox.mailbox.list_flags() == [set(), set()]


def test_old_mail_is_fetched_only_for_the_requested_days(inbox):
    deliver_backdated(inbox, "Last month", 30)
    deliver_backdated(inbox, "Yesterday", 1)
    deliver_and_wait(inbox.connect(), "Today")
    assert not inbox.query_mails("Yesterday")
    inbox.panel.post("/inbox/settings/past/", days=7)
    wait_until(lambda: inbox.query_mails("Yesterday"))
    deliver_and_wait(inbox, "Later today")
    assert (len(inbox.query_mails("Today")), inbox.query_mails("Last month")) == (1, [])


def test_mail_delivered_while_unconfigured_is_not_fetched(inbox):
    inbox.connect().save_settings(imap_host="")
    wait_until(lambda: not inbox.panel.query("select * from inbox_position"))
    inbox.mailbox.deliver(build_email("Answered by hand"))
    deliver_and_wait(inbox.connect(), "Connected again")
    assert not inbox.query_mails("Answered by hand")


def test_mail_delivered_during_a_fetch_is_fetched_immediately(inbox):
    inbox.connect()
    inbox.imap_proxy.add_trigger(
        b"BODY.PEEK[]", lambda: inbox.mailbox.deliver(build_email("On its heels"))
    )
    deliver_and_wait(inbox, "Ahead")
    wait_until(lambda: inbox.query_mails("On its heels"))
    wait_until(lambda: b"+ idling" in inbox.imap_proxy.forwarded_bytes)


def test_lost_connection_is_reported_and_mail_is_fetched_after_recovery(inbox):
    inbox.connect().imap_proxy.is_down = True
    inbox.mailbox.deliver(build_email("During the outage"))
    wait_until(lambda: "No mail is being fetched" in inbox.panel.get("/needs-you/").text)
    inbox.imap_proxy.is_down = False
    wait_until(lambda: inbox.query_mails("During the outage"))
    wait_until(lambda: "No mail is being fetched" not in inbox.panel.get("/needs-you/").text)


def test_mail_delivered_while_the_port_is_wrong_is_not_lost(inbox, dovecot):
    deliver_and_wait(inbox.connect(), "Before the move")
    inbox.imap_proxy.is_down = True
    inbox.mailbox.deliver(build_email("During the move"))
    inbox.save_settings(imap_port=dovecot.port)
    wait_until(lambda: inbox.query_mails("During the move"))
    assert len(inbox.query_mails("Before the move")) == 1


def test_uidvalidity_change_does_not_lose_or_duplicate_mail(inbox):
    for number in range(3):
        deliver_backdated(inbox, "Long ago", 10 + number)
    inbox.connect().mailbox.deliver(build_email("No id", Message_ID=None))
    deliver_and_wait(inbox, "Before the restore")
    inbox.imap_proxy.is_down = True
    with inbox.mailbox.open_client(readonly=False) as client:  # New mail then reuses a known UID.
        client.delete_messages([1, 2])
        client.expunge()
    dates = [None, "soon", "31 Dec 9999 23:59:59 -1200", "1 Jan 99999 10:00:00 +0100"]
    inbox.mailbox.deliver(*(build_email("Odd date", Date=date) for date in dates))
    inbox.mailbox.deliver(build_email("Moved here", Date=format_datetime(get_past_time(90))))
    inbox.mailbox.reset_uids()
    inbox.imap_proxy.is_down = False
    deliver_and_wait(inbox, "After the restore")
    subjects = ["Long ago", "Moved here", "No id", "Before the restore", "Odd date"]
    assert [len(inbox.query_mails(subject)) for subject in subjects] == [0, 0, 1, 1, 4]


@pytest.mark.parametrize("message_id", ["<twice@nordwerk.example>", None])
def test_mail_is_deduplicated_across_imap_api_and_upload(inbox, message_id):
    subject = f"Twice {message_id}"
    mail = build_email(subject, "20 pieces", Message_ID=message_id)
    inbox.connect().mailbox.deliver(mail, b"Received: by relay.example\r\n" + mail)
    deliver_and_wait(inbox, f"After {subject}")
    uploaded_mail = mail.replace(b"\r\n", b"\n")
    assert (
        inbox.panel.open_api_client().post("inbox/messages", content=uploaded_mail).status_code
        == 200
    )
    form = {
        "files": {"files": ("a.eml", uploaded_mail)},
        "headers": {"X-CSRFToken": inbox.panel.csrf},
    }
    assert "a.eml: here already" in inbox.panel.http.post("/inbox/upload/", **form).text
    assert len(inbox.query_mails(subject)) == 1
    inbox.mailbox.deliver(mail.replace(b"20 pieces", b"30 pieces"))
    wait_until(lambda: len(inbox.query_mails(subject)) == 2)


def test_oversized_mail_fails_without_blocking_later_mail(inbox):
    inbox.connect().mailbox.deliver(build_email("Drawings", ("x" * 1022 + "\r\n") * 41 * 1024))
    deliver_and_wait(inbox, "After the drawings")
    [mail] = inbox.query_mails("Drawings")
    assert mail["state"] == "failed"
    assert "over 40 MB" in mail["reason"]


def test_connection_test_has_no_side_effects(inbox):
    inbox.mailbox.deliver(build_email("Waiting"))
    with closing(SmtpServer(starttls=False)) as smtp:
        page = inbox.save_settings(action="test", smtp_port=smtp.port, smtp_security="tls")
    assert "IMAP works. Mails in INBOX: 1. Drafts go to Entwürfe." in page
    assert "SMTP works. Nothing was sent." in page
    assert (inbox.mailbox.list_flags(), inbox.mailbox.list_drafts(), smtp.received) == (
        [set()],
        [],
        [],
    )


def test_connection_test_reports_each_failure_cause(inbox):
    for changes, expected_text in [
        ({"imap_password": "wrong"}, "IMAP server 127.0.0.1 refused the user name or the password"),
        ({"smtp_password": "wrong"}, "SMTP server 127.0.0.1 refused the user name or the password"),
        ({"folder": "Quotes"}, "has no folder Quotes. It has: Entwürfe, INBOX, Sent."),
        ({"imap_security": "tls"}, "IMAP server 127.0.0.1 does not speak TLS in that way"),
        ({"smtp_security": "tls"}, "SMTP server 127.0.0.1 does not speak TLS in that way"),
        ({"smtp_security": "none"}, "takes no password on this connection"),
        ({"imap_host": "localhost", "imap_security": "starttls"}, "that is not trusted"),
        ({"smtp_host": "localhost"}, "that is not trusted"),
        ({"imap_port": find_free_port()}, "refused the connection. Check the host and the port."),
    ]:
        page = inbox.save_settings(action="test", **changes)
        assert expected_text in page, changes
        assert PASSWORD not in page
