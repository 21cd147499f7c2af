"""IMAP and SMTP connections. Connection and protocol failures become UnavailableError."""

import re
import smtplib
import socket
import ssl
from base64 import b64encode
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from django.utils.translation import gettext

from panel.inbox.models import IMAP_PASSWORD_SECRET, SMTP_PASSWORD_SECRET, Inbox, Security
from runtime_manager.common.exceptions import ApplicationError, ConflictError, UnavailableError
from runtime_manager.common.http_client import get_tls_context
from runtime_manager.common.redaction import redact
from runtime_manager.permissions import Actor, Permission, require_permission
from runtime_manager.secrets.store import get_secret

SOCKET_TIMEOUT_SECONDS = 30
ImapClient = Any
"""An IMAPClient. The library has no type annotations."""


def _convert_error(protocol: str, host: str, error: Exception, password: str) -> UnavailableError:
    server = {"protocol": protocol, "host": host}
    match error:
        case ssl.SSLCertVerificationError():
            return UnavailableError(
                "mail_certificate_untrusted",
                "The {protocol} server {host} has a certificate that is not trusted "
                "({cause}). Check its name, or set PILOTHOUSE_EXTRA_CA.",
                cause=error.verify_message,
                **server,
            )
        case ssl.SSLError():
            return UnavailableError(
                "mail_tls_failed",
                "The {protocol} server {host} does not speak TLS in that way. Check the port "
                "and the security.",
                **server,
            )
        case socket.gaierror():
            return UnavailableError(
                "mail_host_not_found",
                "The {protocol} server {host} was not found. Check the host.",
                **server,
            )
        case ConnectionRefusedError():
            return UnavailableError(
                "mail_connection_refused",
                "The {protocol} server {host} refused the connection. Check the host and the port.",
                **server,
            )
        case TimeoutError() | OSError(__context__=TimeoutError()):
            return UnavailableError(
                "mail_server_timeout",
                "The {protocol} server {host} did not answer in time. Check the port and the "
                "security.",
                **server,
            )
        case smtplib.SMTPAuthenticationError():
            return _build_login_error(protocol, host, error.smtp_error, password)
        case smtplib.SMTPResponseException():
            return UnavailableError(
                "smtp_error_response",
                "The {protocol} server {host} answered {status} {response}",
                status=error.smtp_code,
                response=_sanitize_response(error.smtp_error, password),
                **server,
            )
        case smtplib.SMTPRecipientsRefused():
            _, response = next(iter(error.recipients.values()))
            return UnavailableError(
                "smtp_recipient_refused",
                "The {protocol} server {host} refused the recipient: {response}",
                response=_sanitize_response(response, password),
                **server,
            )
        case smtplib.SMTPServerDisconnected() | ConnectionError():
            return UnavailableError(
                "mail_connection_closed",
                "The {protocol} server {host} closed the connection.",
                **server,
            )
    return UnavailableError(
        "mail_server_failed",
        "The {protocol} server {host} failed: {cause}. Check the settings.",
        cause=_sanitize_response(str(error), password).rstrip(".") or gettext("no answer"),
        **server,
    )


def _build_login_error(
    protocol: str, host: str, response: bytes | str, password: str
) -> UnavailableError:
    """Include the server's response, which may ask for an app password or report an outage."""
    return UnavailableError(
        "mail_login_failed",
        "The {protocol} server {host} refused the user name or the password. It said: {response}",
        protocol=protocol,
        host=host,
        response=_sanitize_response(response, password),
    )


def _sanitize_response(response: bytes | str, password: str) -> str:
    text = response.decode(errors="replace") if isinstance(response, bytes) else response
    return redact(" ".join(text.split()), [password])[:300]


@contextmanager
def connect_imap(inbox: Inbox) -> Iterator[ImapClient]:
    from imapclient import IMAPClient
    from imapclient.exceptions import IMAPClientError, LoginError

    password, client = get_secret(IMAP_PASSWORD_SECRET), None
    try:
        use_tls = inbox.imap_security == Security.TLS
        client = IMAPClient(
            inbox.imap_host,
            inbox.imap_port,
            ssl=use_tls,
            ssl_context=get_tls_context(),
            timeout=SOCKET_TIMEOUT_SECONDS,
        )
        client.normalise_times = False
        if inbox.imap_security == Security.STARTTLS:
            client.starttls(get_tls_context())
        # The LOGIN command supports only ASCII.
        is_ascii = f"{inbox.imap_user}{password}".isascii()
        login = client.login if is_ascii else client.plain_login
        login(inbox.imap_user, password)
        yield client
    except LoginError as error:
        # imaplib reports the repr() of the response bytes.
        response = re.sub(r"^b(['\"])(.*)\1$", r"\2", str(error))
        raise _build_login_error("IMAP", inbox.imap_host, response, password) from None
    except (IMAPClientError, OSError, UnicodeError) as error:
        raise _convert_error("IMAP", inbox.imap_host, error, password) from None
    finally:
        with suppress(OSError):
            client and client.shutdown()


def select_watched_mailbox(client: ImapClient, inbox: Inbox) -> dict[bytes, int]:
    """Select the watched folder read-only, so that no mail is marked as read."""
    from imapclient.exceptions import IMAPClientError

    try:
        return dict(client.select_folder(inbox.folder, readonly=True))
    except IMAPClientError:
        if client.folder_exists(inbox.folder):
            raise
    names = ", ".join(sorted(str(name) for *_, name in client.list_folders())[:30])
    raise UnavailableError(
        "imap_folder_not_found",
        "The mailbox has no folder {folder}. It has: {names}.",
        folder=inbox.folder,
        names=names,
    )


def find_drafts_mailbox(client: ImapClient, inbox: Inbox) -> str:
    return str(inbox.drafts_folder or client.find_special_folder(rb"\Drafts") or "Drafts")


def _authenticate_smtp(client: smtplib.SMTP, user: str, password: str) -> None:
    if not client.has_extn("auth"):
        raise UnavailableError(
            "smtp_auth_unsupported",
            "The SMTP server takes no password on this connection. Choose TLS, or clear the user.",
        )
    if f"{user}{password}".isascii():
        client.login(user, password)
        return
    # `SMTP.login` supports only ASCII.
    credentials = b64encode(f"\0{user}\0{password}".encode()).decode()
    code, response = client.docmd("AUTH", f"PLAIN {credentials}")
    if code != 235:
        raise smtplib.SMTPAuthenticationError(code, response)


@contextmanager
def connect_smtp(inbox: Inbox) -> Iterator[smtplib.SMTP]:
    if not inbox.smtp_host or not inbox.address:
        raise ConflictError(
            "smtp_not_configured",
            "Sending needs your address and an SMTP server. Enter them in the settings.",
        )
    password, client = get_secret(SMTP_PASSWORD_SECRET), None
    address = (inbox.smtp_host, inbox.smtp_port)
    try:
        if inbox.smtp_security == Security.TLS:
            client = smtplib.SMTP_SSL(
                *address, timeout=SOCKET_TIMEOUT_SECONDS, context=get_tls_context()
            )
        connected = client = client or smtplib.SMTP(*address, timeout=SOCKET_TIMEOUT_SECONDS)  # type: ignore[assignment]
        if inbox.smtp_security == Security.STARTTLS:
            connected.starttls(context=get_tls_context())
        connected.ehlo_or_helo_if_needed()
        if inbox.smtp_user:
            _authenticate_smtp(connected, inbox.smtp_user, password)
        yield connected
    except (OSError, UnicodeError) as error:
        raise _convert_error("SMTP", inbox.smtp_host, error, password) from None
    finally:
        if client:
            with suppress(OSError):
                client.quit()
            client.close()


def check_connections(actor: Actor, inbox: Inbox) -> list[tuple[bool, str]]:
    """Return (succeeded, message) for IMAP and SMTP. Sends no mail, and changes no mailbox."""
    require_permission(actor, Permission.ADMIN)
    results = []
    try:
        if not inbox.imap_host:
            raise ConflictError(
                "imap_not_configured",
                "No IMAP server is set, so mail comes only by upload and the API.",
            )
        with connect_imap(inbox) as client:
            count = select_watched_mailbox(client, inbox)[b"EXISTS"]
            drafts = find_drafts_mailbox(client, inbox)
            message = gettext("IMAP works. Mails in {folder}: {count}. Drafts go to {drafts}.")
            results.append((True, message.format(folder=inbox.folder, count=count, drafts=drafts)))
    except ApplicationError as error:
        results.append((False, str(error)))
    try:
        with connect_smtp(inbox):
            results.append((True, gettext("SMTP works. Nothing was sent.")))
    except ApplicationError as error:
        results.append((False, str(error)))
    return results
