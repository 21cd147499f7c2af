"""The inbox's database models."""

import secrets

from django.db import models
from django.utils import timezone

from workbench.models import Profile, Session

IMAP_PASSWORD_SECRET, SMTP_PASSWORD_SECRET = "inbox/imap", "inbox/smtp"


class Security(models.TextChoices):
    TLS = "tls", "TLS"
    STARTTLS = "starttls", "STARTTLS"
    NONE = "none", "None (this machine only)"


class Inbox(models.Model):
    """The inbox's settings: at most one row. Without a row, the inbox is disabled."""

    profile = models.ForeignKey(Profile, models.SET_NULL, null=True, blank=True)
    model = models.CharField(max_length=400, blank=True)
    relevance = models.TextField(
        max_length=10_000, default="Requests for quotes, and questions about parts or orders."
    )
    address = models.EmailField(blank=True)
    sender_name = models.CharField(max_length=100, blank=True)
    signature = models.TextField(max_length=5000, blank=True)

    imap_host = models.CharField(max_length=253, blank=True)
    imap_port = models.PositiveIntegerField(default=993)
    imap_security = models.CharField(max_length=10, choices=Security, default=Security.TLS)
    imap_user = models.CharField(max_length=200, blank=True)
    folder = models.CharField(max_length=200, default="INBOX")
    drafts_folder = models.CharField(max_length=200, blank=True)

    smtp_host = models.CharField(max_length=253, blank=True)
    smtp_port = models.PositiveIntegerField(default=587)
    smtp_security = models.CharField(max_length=10, choices=Security, default=Security.STARTTLS)
    smtp_user = models.CharField(max_length=200, blank=True)

    # Incremented on each save, which makes the polling thread reconnect.
    revision = models.IntegerField(default=0)
    problem = models.TextField(blank=True)

    @property
    def account_key(self) -> str:
        return f"{self.imap_user} {self.imap_host}:{self.imap_port}"

    @property
    def watched_folder_key(self) -> str:
        return f"{self.account_key} {self.folder}"


class Position(models.Model):
    """The polling cursor of an IMAP folder: its UIDVALIDITY and the last fetched UID."""

    folder = models.CharField(max_length=700, unique=True)
    validity = models.BigIntegerField()
    last_uid = models.BigIntegerField()
    # Mail older than this is not fetched.
    since = models.DateTimeField(default=timezone.now)


class Customer(models.Model):
    name = models.CharField(max_length=200)
    # Passed to command tools as CUSTOMER_ID.
    reference = models.CharField(max_length=100, unique=True)
    notes = models.TextField(max_length=50_000, blank=True)

    class Meta:
        ordering = ["name"]

    def __str__(self) -> str:
        return f"{self.name} ({self.reference})"


class Route(models.Model):
    customer = models.ForeignKey(Customer, models.CASCADE, related_name="routes")
    # An address or a domain, in lowercase.
    sender = models.CharField(max_length=320, db_index=True)


class Case(models.Model):
    customer = models.ForeignKey(Customer, models.PROTECT, related_name="cases")
    subject = models.TextField()
    session = models.OneToOneField(Session, models.SET_NULL, null=True, related_name="case")
    # The id of the last run that has been processed for a draft.
    last_run = models.BigIntegerField(default=0)
    problem = models.TextField(blank=True)

    class Meta:
        indexes = [models.Index(fields=["id"], condition=~models.Q(problem=""), name="troubled")]

    @property
    def number(self) -> str:
        return f"QC-{self.pk:03}"


class Mail(models.Model):
    class State(models.TextChoices):
        NEW = "new", "Waiting for triage"
        FAILED = "failed", "Triage failed"
        ASIDE = "aside", "Set aside"
        UNROUTED = "unrouted", "Needs a customer"
        QUEUED = "queued", "Waiting for a worker"
        HANDED = "handed", "In a case"

    identity = models.CharField(max_length=64, unique=True)
    message_id = models.CharField(max_length=998, blank=True, db_index=True)
    references = models.JSONField(default=list)
    sender = models.CharField(max_length=320, blank=True)
    sender_name = models.CharField(max_length=200, blank=True)
    reply_to = models.CharField(max_length=320, blank=True)
    subject = models.TextField(blank=True)
    # The reason why the sender's address is not trusted, or blank.
    doubt = models.TextField(blank=True)
    state = models.CharField(max_length=20, choices=State, default=State.NEW, db_index=True)
    # The reason for the triage verdict, or the triage error.
    reason = models.TextField(blank=True)
    attempts = models.IntegerField(default=0)
    retry_at = models.DateTimeField(null=True)
    case = models.ForeignKey(Case, models.PROTECT, null=True, related_name="mails")
    received_at = models.DateTimeField(default=timezone.now)
    # The API token that submitted it. Not a foreign key, because the mail outlives the token.
    creator_token_id = models.BigIntegerField(null=True)


class Content(models.Model):
    """A mail's text. It is a separate table, so that list queries stay small."""

    mail = models.OneToOneField(Mail, models.CASCADE, primary_key=True, related_name="content")
    text = models.TextField(blank=True)
    quoted = models.TextField(blank=True)
    # A list of objects with the keys "name", "text", "problem" and, optionally, "warning".
    attachments = models.JSONField(default=list)


class Original(models.Model):
    mail = models.OneToOneField(Mail, models.CASCADE, primary_key=True, related_name="original")
    raw = models.BinaryField()


def _token() -> str:
    """Generate a draft token. The initial migration refers to this function by name."""
    return secrets.token_hex(12)


class Draft(models.Model):
    class State(models.TextChoices):
        OPEN = "open", "Draft"
        SENDING = "sending", "Sending"
        SENT = "sent", "Sent"
        UNKNOWN = "unknown", "Outcome unknown"
        DISCARDED = "discarded", "Discarded"

    case = models.ForeignKey(Case, models.CASCADE, related_name="drafts")
    mail = models.ForeignKey(Mail, models.PROTECT, related_name="drafts")
    recipient = models.CharField(max_length=320)
    token = models.CharField(max_length=40, default=_token)
    message_id = models.CharField(max_length=400, db_index=True)
    current = models.ForeignKey("Version", models.SET_NULL, null=True, related_name="+")
    state = models.CharField(max_length=20, choices=State, default=State.OPEN, db_index=True)
    problem = models.TextField(blank=True)
    sent_at = models.DateTimeField(null=True)
    # `copy` identifies the mailbox copy by account, folder, UIDVALIDITY and UID. `filed` is true
    # when the mailbox reflects the current revision.
    copy = models.CharField(max_length=800, blank=True)
    filed = models.BooleanField(default=False, db_index=True)
    revision = models.IntegerField(default=0)


class Version(models.Model):
    draft = models.ForeignKey(Draft, models.CASCADE, related_name="versions")
    text = models.TextField()
    # The label of the actor who edited it. Blank for the agent's versions.
    by = models.CharField(max_length=300, blank=True)
    # The agent's note to the team, and the sequence number of its history entry.
    note = models.TextField(blank=True)
    seq = models.IntegerField(default=0)
    created_at = models.DateTimeField(default=timezone.now)
