"""Sessions, with their runs, prompts and attachments."""

import uuid
from pathlib import Path

from django.db import models
from django.utils import timezone

from runtime_manager.common.config import get_config
from runtime_manager.permissions import SHARED_KEY_NAMESPACE
from workbench.models.profiles import Profile
from workbench.models.projects import Mode, Project


class Thinking(models.TextChoices):
    OFF = "off"
    MINIMAL = "minimal"
    LOW = "low"
    MEDIUM = "medium"
    HIGH = "high"
    XHIGH = "xhigh"
    MAX = "max"


class Status(models.TextChoices):
    IDLE = "idle", "Idle"
    WAITING = "waiting", "Waiting"
    RUNNING = "running", "Running"
    NEEDS_YOU = "needs-you", "Needs you"
    INTERRUPTED = "interrupted", "Interrupted"
    FAILED = "failed", "Failed"


class Session(models.Model):
    id = models.UUIDField(primary_key=True, default=uuid.uuid4)
    project = models.ForeignKey(Project, models.PROTECT, related_name="sessions")
    title = models.CharField(max_length=200, blank=True)
    mode = models.CharField(max_length=20, choices=Mode, default=Mode.READ_ONLY)
    model = models.CharField(max_length=400, blank=True)
    status = models.CharField(max_length=20, choices=Status, default=Status.IDLE, db_index=True)
    created_at = models.DateTimeField(default=timezone.now)
    active_at = models.DateTimeField(default=timezone.now, db_index=True)

    thinking = models.CharField(max_length=20, choices=Thinking, default=Thinking.MEDIUM)
    # In US dollars.
    spending_limit = models.FloatField(null=True)
    token_limit = models.BigIntegerField(null=True)
    pinned = models.BooleanField(default=False)
    archived = models.BooleanField(default=False)
    unread = models.BooleanField(default=False)
    # The id in the header of the history that it was imported from.
    origin = models.CharField(max_length=100, blank=True, db_index=True)
    profile = models.ForeignKey(Profile, models.PROTECT, null=True, related_name="sessions")
    # Instructions that follow the profile's, and the values for the profile's command tools.
    instructions = models.TextField(blank=True)
    values = models.JSONField(default=dict)
    # An API client's identifier for the session. See `permissions.get_key_namespace`.
    key = models.CharField(max_length=200, null=True)  # noqa: DJ001
    key_namespace = models.BigIntegerField(default=SHARED_KEY_NAMESPACE)
    # For display. Authorization uses `creator_token_id`, because a token's name can be reused.
    created_by = models.CharField(max_length=300, blank=True)
    # Not a foreign key: tokens belong to a higher layer, and the session outlives its token.
    creator_token_id = models.BigIntegerField(null=True)
    # It processes untrusted input for another page, so it is unlisted and has no built-in tools.
    embedded = models.BooleanField(default=False)
    # Background commands. See `runs/background_commands.py`.
    running_commands = models.JSONField(default=list)
    ended_commands = models.JSONField(default=list)

    class Meta:
        indexes = [
            models.Index(fields=["-created_at", "-id"]),
            models.Index(fields=["project", "-active_at"]),
            models.Index(
                fields=["-pinned", "-active_at"],
                condition=models.Q(archived=False, embedded=False),
                name="listed",
            ),
        ]
        constraints = [
            models.UniqueConstraint(fields=["key", "key_namespace"], name="one_session_per_key")
        ]

    @property
    def directory(self) -> Path:
        return get_sessions_directory() / str(self.id)

    @property
    def history_file(self) -> Path:
        return self.directory / "history.jsonl"

    @property
    def label(self) -> str:
        return self.title or "New session"


def get_sessions_directory() -> Path:
    return get_config().data_dir / "sessions"


class Run(models.Model):
    """The agent's execution of one prompt."""

    class State(models.TextChoices):
        WAITING = "waiting"
        RUNNING = "running"
        FINISHED = "finished"
        STOPPED = "stopped"
        FAILED = "failed"
        INTERRUPTED = "interrupted"

    session = models.ForeignKey(Session, models.CASCADE, related_name="runs")
    state = models.CharField(max_length=20, choices=State, default=State.WAITING)
    error = models.TextField(blank=True)
    # The channel that the error came from.
    channel = models.CharField(max_length=40, blank=True)
    # The run's entries are those after `first_seq`, up to and including `last_seq`.
    first_seq = models.IntegerField(default=0)
    last_seq = models.IntegerField(null=True)
    # Transcript items that were displayed but are not in Pi's history, such as a partial reply.
    unsaved = models.JSONField(default=list)
    # The session's cost at the start, and what the run added to it.
    cost_before = models.FloatField(default=0)
    cost = models.FloatField(default=0)
    unpriced_tokens_before = models.BigIntegerField(default=0)
    started_at = models.DateTimeField(default=timezone.now)
    ended_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["session", "last_seq"])]
        constraints = [
            models.UniqueConstraint(
                fields=["session"], condition=models.Q(ended_at=None), name="one_run_at_a_time"
            )
        ]


class Prompt(models.Model):
    class State(models.TextChoices):
        QUEUED = "queued"  # It starts a run when the current one finishes.
        HELD = "held"  # It was not sent, and runs only if it is resubmitted.
        TAKEN = "taken"
        RECALLED = "recalled"

    class Kind(models.TextChoices):
        MESSAGE = "message"
        STEER = "steer"  # It joins the current run after its current step.
        COMMAND = "command"  # A shell command that the user entered.
        COMPACT = "compact"

    session = models.ForeignKey(Session, models.CASCADE, related_name="prompts")
    # An idempotency key that the sender chooses.
    sender_id = models.CharField(max_length=100)
    text = models.TextField()
    kind = models.CharField(max_length=20, choices=Kind, default=Kind.MESSAGE)
    sent_by = models.CharField(max_length=300, blank=True)
    # The `seq` of the message that this prompt replaces, on a new branch.
    replaces = models.IntegerField(null=True)
    state = models.CharField(max_length=20, choices=State, default=State.QUEUED)
    run = models.ForeignKey(Run, models.CASCADE, null=True, related_name="prompts")
    created_at = models.DateTimeField(default=timezone.now)

    class Meta:
        ordering = ["id"]
        constraints = [
            models.UniqueConstraint(fields=["session", "sender_id"], name="one_prompt_per_id")
        ]


class Attachment(models.Model):
    """An image, or a file's text, from its upload until Pi's history has it."""

    session = models.ForeignKey(Session, models.CASCADE, related_name="attachments")
    prompt = models.ForeignKey(Prompt, models.CASCADE, null=True, related_name="attachments")
    name = models.CharField(max_length=200)
    media_type = models.CharField(max_length=40)
    content = models.BinaryField()
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def is_image(self) -> bool:
        return self.media_type.startswith("image/")
