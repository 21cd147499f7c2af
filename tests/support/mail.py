"""Real IMAP and SMTP servers on loopback, and a client for a panel that uses them."""

import asyncio
import grp
import html
import os
import pwd
import secrets
import select
import shutil
import socket
import socketserver
import ssl
import subprocess
import tempfile
import threading
from contextlib import contextmanager, suppress
from email import message_from_bytes, policy
from email.utils import formatdate
from pathlib import Path

import trustme
from aiosmtpd.controller import Controller
from aiosmtpd.smtp import AuthResult
from imapclient import IMAPClient

from tests.support.model import Model
from tests.support.waiting import wait_until

HOST = "127.0.0.1"
PASSWORD = "fake-pässword-CANARY"
ADDRESS, CUSTOMER = "sales@parts.example", "jo@nordwerk.example"
CERTIFICATE_AUTHORITY = trustme.CA()
CERTIFICATE = CERTIFICATE_AUTHORITY.issue_cert(HOST)

_DOVECOT_CONFIG = """
base_dir = {directory}/run
state_dir = {directory}/state
log_path = {directory}/log
protocols = imap
listen = {host}
default_login_user = {login_user}
default_internal_user = {user}
default_internal_group = {group}
first_valid_uid = 1
auth_mechanisms = plain
auth_failure_delay = 0
mail_fsync = never
mail_location = maildir:~/Maildir
ssl_cert = <{directory}/server.pem
ssl_key = <{directory}/server.pem
passdb {{
  driver = static
  args = password={password}
}}
userdb {{
  driver = static
  args = uid={user} gid={group} home={directory}/mail/%u
}}
namespace inbox {{
  inbox = yes
  mailbox "Entwürfe" {{
    special_use = \\Drafts
    auto = create
  }}
  mailbox Sent {{
    special_use = \\Sent
    auto = create
  }}
}}
service anvil {{
  chroot =
  unix_listener anvil-auth-penalty {{
    mode = 0
  }}
}}
service imap-login {{
  chroot =
  inet_listener imap {{
    port = {port}
  }}
  inet_listener imaps {{
    port = {tls_port}
  }}
}}
"""


def find_free_port():
    with socket.create_server((HOST, 0)) as listener:
        return listener.getsockname()[1]


def build_email(subject, text="Please quote 20 HP-200.", **headers):
    """Return the bytes of a message. A header whose value is None is omitted."""
    defaults = {"From": CUSTOMER, "To": ADDRESS, "Subject": subject, "Date": formatdate()}
    defaults["Message_ID"] = f"<{secrets.token_hex(6)}@nordwerk.example>"
    lines = [
        f"{name.replace('_', '-')}: {value}"
        for name, value in (defaults | headers).items()
        if value is not None
    ]
    return "\r\n".join([*lines, "", text, ""]).encode()


class Dovecot:
    """An IMAP server that accepts any user name with PASSWORD. Each has a separate mailbox."""

    def __init__(self):
        self.executable = shutil.which("dovecot", path=f"{os.environ['PATH']}:/usr/sbin")
        assert self.executable, "The mail tests need Dovecot 2.3. Install dovecot-imapd."
        # Not `tmp_path`: under root, Dovecot's unprivileged users cannot access it.
        self.directory = Path(tempfile.mkdtemp(prefix="dovecot-"))
        self.port, self.tls_port = find_free_port(), find_free_port()
        is_root = os.getuid() == 0
        user = pwd.getpwnam("dovecot") if is_root else pwd.getpwuid(os.getuid())
        self.directory.chmod(0o755 if is_root else 0o700)
        (self.directory / "mail").mkdir()
        os.chown(self.directory / "mail", user.pw_uid, -1)
        self.ca_file = self.directory / "authority.pem"
        CERTIFICATE_AUTHORITY.cert_pem.write_to_path(self.ca_file)
        CERTIFICATE.private_key_and_cert_chain_pem.write_to_path(self.directory / "server.pem")
        config = _DOVECOT_CONFIG.format(
            **vars(self),
            host=HOST,
            password=PASSWORD,
            user=user.pw_name,
            group=grp.getgrgid(user.pw_gid).gr_name,
            login_user="dovenull" if is_root else user.pw_name,
        )
        (self.directory / "dovecot.conf").write_text(config, "utf-8")
        with (self.directory / "errors").open("w") as errors:
            self.process = subprocess.Popen(
                [self.executable, "-F", "-c", self.directory / "dovecot.conf"],
                stdout=errors,
                stderr=errors,
            )
        wait_until(self._is_listening)

    def _is_listening(self):
        assert self.process.poll() is None, (self.directory / "errors").read_text()
        with socket.socket() as probe:
            return probe.connect_ex((HOST, self.port)) == 0

    def close(self):
        self.process.terminate()
        self.process.wait(30)
        shutil.rmtree(self.directory, ignore_errors=True)


class Mailbox:
    """A new mailbox, accessed over IMAP."""

    DRAFTS = "Entwürfe"

    def __init__(self, dovecot):
        self.dovecot, self.user = dovecot, f"user{secrets.token_hex(4)}"

    @contextmanager
    def open_client(self, mailbox_name="INBOX", readonly=True):
        with IMAPClient(HOST, self.dovecot.port, ssl=False, timeout=30) as client:
            client.plain_login(self.user, PASSWORD)
            client.select_folder(mailbox_name, readonly)
            yield client

    def deliver(self, *mails, mailbox_name="INBOX", received_at=None):
        with self.open_client() as client:
            for mail in mails:
                client.append(mailbox_name, mail, msg_time=received_at)

    def list_mails(self, mailbox_name="INBOX"):
        with self.open_client(mailbox_name) as client:
            items = client.fetch(client.search(), ["BODY.PEEK[]"]).values()
        return [message_from_bytes(item[b"BODY[]"], policy=policy.default) for item in items]

    def list_drafts(self):
        return [mail.get_content().strip() for mail in self.list_mails(self.DRAFTS)]

    def list_flags(self, mailbox_name="INBOX"):
        with self.open_client(mailbox_name) as client:
            return [
                set(flags) - {rb"\Recent"} for flags in client.get_flags(client.search()).values()
            ]

    def delete_all_mails(self, mailbox_name):
        with self.open_client(mailbox_name, readonly=False) as client:
            client.delete_messages(client.search())
            client.expunge()

    def reset_uids(self, mailbox_name="INBOX"):
        """Simulate a restore from backup: assign a new UIDVALIDITY, and UIDs from 1."""
        with self.open_client(mailbox_name) as client:
            previous_validity = client.folder_status(mailbox_name)[b"UIDVALIDITY"]
        maildir = self.dovecot.directory / "mail" / self.user / "Maildir"
        mailbox_directory = (
            maildir if mailbox_name == "INBOX" else next(maildir.glob(f".{mailbox_name[:4]}*"))
        )
        for file in [
            *mailbox_directory.glob("dovecot.index*"),
            mailbox_directory / "dovecot-uidlist",
        ]:
            file.unlink()
        with self.open_client(mailbox_name) as client:
            assert (
                client.select_folder(mailbox_name, readonly=True)[b"UIDVALIDITY"]
                != previous_validity
            )


class FaultInjectingProxy(socketserver.ThreadingTCPServer):
    """A TCP proxy between the panel and Dovecot that can disconnect at a byte sequence."""

    daemon_threads = True

    def __init__(self, dovecot):
        super().__init__((HOST, 0), None)
        self.port, self._target = self.server_address[1], (HOST, dovecot.port)
        self.is_down, self.forwarded_bytes, self._triggers = False, b"", {}
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def add_trigger(self, marker, action):
        """Call `action` once, before forwarding `marker` either way. A true result disconnects."""
        self._triggers[marker] = action

    def finish_request(self, client, _):
        with suppress(OSError), socket.create_connection(self._target) as upstream:
            while not self.is_down:
                for source in select.select([client, upstream], [], [], 0.02)[0]:
                    if not (data := source.recv(2**16)):
                        return
                    for marker in [marker for marker in list(self._triggers) if marker in data]:
                        if self._triggers.pop(marker)():
                            return
                    (upstream if source is client else client).sendall(data)
                    self.forwarded_bytes += data

    def close(self):
        self.is_down = True
        self.shutdown()
        self.server_close()


class SmtpServer:
    """Requires TLS and PASSWORD. `on_recipient` and `on_mail` can return a custom SMTP reply."""

    def __init__(self, starttls=True):
        self.received, self.port = [], find_free_port()
        self.on_recipient = self.on_mail = lambda: None
        CERTIFICATE.configure_cert(tls := ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER))
        self._controller = Controller(
            self,
            HOST,
            self.port,
            ready_timeout=30,
            enable_SMTPUTF8=True,
            server_hostname="mail.parts.example",
            authenticator=self._authenticate,
            auth_require_tls=starttls,
            **{"tls_context": tls, "auth_required": True} if starttls else {"ssl_context": tls},
        )
        self._controller.start()

    def _authenticate(self, server, session, envelope, mechanism, credentials):
        return AuthResult(success=credentials.password == PASSWORD.encode(), handled=False)

    async def handle_RCPT(self, server, session, envelope, address, options):
        self._connection = server.transport
        envelope.rcpt_tos.append(address)
        return await asyncio.to_thread(self.on_recipient) or "250 OK"

    async def handle_DATA(self, server, session, envelope):
        self.received.append(envelope)
        return await asyncio.to_thread(self.on_mail) or "250 OK"

    def abort_connection(self):
        """Abort the connection from `on_mail`. Block until done, or the reply could be sent."""

        async def abort():
            self._connection.abort()

        asyncio.run_coroutine_threadsafe(abort(), self._controller.loop).result()

    def list_mails(self):
        return [message_from_bytes(mail.content, policy=policy.default) for mail in self.received]

    def close(self):
        self._controller.stop()


class InboxModel(Model):
    """Replies with `verdict` to triage prompts, and with `draft` to all others."""

    def __init__(self):
        super().__init__()
        self.scripts = self
        self.verdict = '{"relevant": true, "reason": "A request."}'
        self.draft = "<draft>Grüße: 20 HP-200.</draft>"

    def get(self, prompt, _):
        return [self.verdict if prompt.startswith("Is this mail relevant?") else self.draft]


class MailboxTestClient:
    """A panel whose inbox has one customer, a new mailbox and an SMTP server."""

    def __init__(self, panel, dovecot, agent=True):
        self.panel, self.mailbox = panel, Mailbox(dovecot)
        self.imap_proxy, self.smtp = FaultInjectingProxy(dovecot), SmtpServer()
        if agent and not panel.query("select * from inbox_customer"):
            (directory := panel.directory / "parts").mkdir()
            (directory / "profile.toml").write_text('instructions = ["role.md"]\n')
            (directory / "role.md").write_text("Quote parts.")
            customer = '[[customers]]\nid = "C1"\nname = "Nordwerk"\nsenders = ["nordwerk.example"]'
            (directory / "inbox.toml").write_text(customer)
            panel.run_cli("inbox", "load", directory)
        self.settings = {
            "profile": "parts" * agent,
            "relevance": "Requests.",
            "folder": "INBOX",
        }
        self.settings |= {"address": ADDRESS, "sender_name": "Müller, Sales"}
        self.settings |= {"imap_port": self.imap_proxy.port, "imap_security": "none"}
        self.settings |= {"smtp_port": self.smtp.port, "smtp_security": "starttls"}
        for name, value in (("host", HOST), ("user", self.mailbox.user), ("password", PASSWORD)):
            self.settings |= {f"imap_{name}": value, f"smtp_{name}": value}

    def _post(self, path, **form):
        """Submit `form` and return the resulting page's unescaped HTML."""
        return html.unescape(self.panel.post(path, htmx=False, **form).text)

    def save_settings(self, **changes):
        return self._post("/inbox/settings/", **self.settings | changes)

    def connect(self, **changes):
        assert "Saved." in self.save_settings(**changes)
        sql = "select * from inbox_position where folder like ?"
        wait_until(lambda: self.panel.query(sql, f"{self.mailbox.user} %"))
        return self

    def query_mails(self, subject):
        return self.panel.query("select * from inbox_mail where subject = ?", subject)

    def query_drafts(self, subject):
        return self.panel.query(
            "select d.*, v.text from inbox_draft d join inbox_mail m on m.id = d.mail_id "
            "join inbox_version v on v.id = d.current_id where m.subject = ?",
            subject,
        )

    def wait_for_synced_draft(self, subject):
        """Wait until the mail's only draft is synced to the mailbox, and return its row."""
        [draft] = wait_until(lambda: [row for row in self.query_drafts(subject) if row["filed"]])
        return draft

    def request_draft(self, subject, **headers):
        self.mailbox.deliver(build_email(subject, **headers))
        return self.wait_for_synced_draft(subject)

    def submit_draft_action(self, action, draft, **fields):
        current_fields = {"base": draft["current_id"], "text": draft["text"]}
        form = current_fields | {"recipient": draft["recipient"], "action": action} | fields
        return self._post(f"/inbox/drafts/{draft['id']}/", **form)

    def close(self):
        self.imap_proxy.close()
        self.smtp.close()
