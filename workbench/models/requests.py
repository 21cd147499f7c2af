"""Approval requests, permission rules and dialogs."""

from typing import ClassVar

from django.db import models
from django.utils import timezone
from django.utils.functional import Promise
from django.utils.translation import gettext_lazy

from workbench.models.projects import Project
from workbench.models.sessions import Run, Session


class Approval(models.Model):
    """A request of the agent, and the decision of the user or the policy."""

    class Kind(models.TextChoices):
        READ = "read"
        WRITE = "write"
        COMMAND = "command"
        HOST = "host"
        TOOL = "tool"

    class Risk(models.TextChoices):
        """Why the permission mode alone does not allow a request."""

        SECRET = "secret", "It may hold secrets. What is read goes to the model's provider."
        GIT = "git", "Your own Git may later run this, outside the sandbox."
        PRIVATE = "private", "This address is on your own machine or network."
        NO_UNDO = "no-undo", "No checkpoint could be taken, so this cannot be undone."
        OUTSIDE = "outside", "It runs with your account's full rights: files, keys and network."
        UNCONFINED = (
            "unconfined",
            "There is no sandbox, so it runs with your account's full rights.",
        )

    class State(models.TextChoices):
        PENDING = "pending"
        ALLOWED = "allowed"
        DENIED = "denied"
        CANCELLED = "cancelled"

    class Outcome(models.TextChoices):
        DONE = "done"
        FAILED = "failed"
        STOPPED = "stopped"

    # The audit record survives the session's deletion.
    session = models.ForeignKey(Session, models.SET_NULL, null=True, related_name="approvals")
    run = models.ForeignKey(Run, models.SET_NULL, null=True, related_name="approvals")
    project = models.CharField(max_length=4096)
    call_key = models.CharField(max_length=100, blank=True)
    tool = models.CharField(max_length=200)
    kind = models.CharField(max_length=20, choices=Kind)
    # A path, a whole command, or a tool's name.
    target = models.TextField()
    # A unified diff, or a tool's arguments.
    detail = models.TextField(blank=True)
    # A command tool's arguments, and whether its profile declares them read-only. For a shell
    # command, `only_reads` means that it ran with read-only mounts.
    arguments = models.JSONField(default=list)
    only_reads = models.BooleanField(default=False)
    # While it is pending, the text, rule kind and rule pattern of each part that needs approval.
    uncovered_parts = models.JSONField(default=list)
    risk = models.CharField(max_length=20, choices=Risk, blank=True)
    # The warning that the card displayed.
    caution = models.CharField(max_length=300, blank=True)
    sandboxed = models.BooleanField(default=False)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING, db_index=True)
    decided_by = models.CharField(max_length=300, blank=True)
    reason = models.TextField(blank=True)
    # Blank while it is unknown.
    outcome = models.CharField(max_length=20, choices=Outcome, blank=True)
    exit_code = models.IntegerField(null=True)
    # The tail of a command's output, if it was interrupted before Pi received a result.
    output = models.TextField(blank=True)
    seconds = models.FloatField(null=True)
    created_at = models.DateTimeField(default=timezone.now)
    decided_at = models.DateTimeField(null=True)

    class Meta:
        indexes = [models.Index(fields=["session", "call_key"])]


class Rule(models.Model):
    """Allows or denies matching requests in all projects, in one, or in one session."""

    INSPECT_KIND, INSPECT_PATTERN = "inspect", "*"
    """The rule that allows commands that only inspect."""

    EXAMPLES: ClassVar[dict[str, Promise]] = {
        Approval.Kind.COMMAND: gettext_lazy(
            "the plain first words of one command, such as npm test"
        ),
        Approval.Kind.WRITE: gettext_lazy("a path pattern, such as src/** or *.md"),
        Approval.Kind.READ: gettext_lazy("a path pattern, such as private/** or .env"),
        Approval.Kind.HOST: gettext_lazy(
            "a host, such as example.com, *.example.com or 10.0.0.5:8080"
        ),
        Approval.Kind.TOOL: gettext_lazy("a tool's name"),
    }

    project = models.ForeignKey(Project, models.CASCADE, null=True, related_name="rules")
    session = models.ForeignKey(Session, models.CASCADE, null=True, related_name="rules")
    # An `Approval.Kind`, or `INSPECT_KIND`.
    kind = models.CharField(max_length=20)
    pattern = models.TextField()
    allows = models.BooleanField()
    created_by = models.CharField(max_length=300)
    created_at = models.DateTimeField(default=timezone.now)

    @property
    def scope(self) -> str:
        return "session" if self.session_id else "project" if self.project_id else "global"

    @property
    def effect(self) -> str:
        return "allow" if self.allows else "deny"

    @property
    def label(self) -> str:
        name = self.kind if self.kind == self.INSPECT_KIND else self.pattern
        return f"{self.scope} rule “{name}”"


class Dialog(models.Model):
    """A question from an extension, the model or the panel. It grants no permission."""

    class Method(models.TextChoices):
        SELECT = "select"
        CONFIRM = "confirm"
        INPUT = "input"
        EDITOR = "editor"
        QUESTION = "question"  # From the model. Any text is an answer, besides its options.
        LIMIT = "limit"  # Opened by the panel, for a new spending limit.
        TOKEN_LIMIT = "token-limit"

    class State(models.TextChoices):
        PENDING = "pending"
        ANSWERED = "answered"
        CANCELLED = "cancelled"
        EXPIRED = "expired"

    session = models.ForeignKey(Session, models.CASCADE, related_name="dialogs")
    method = models.CharField(max_length=20, choices=Method)
    title = models.TextField()
    # A confirmation's message, an input's placeholder or an editor's initial text.
    text = models.TextField(blank=True)
    options = models.JSONField(default=list)
    state = models.CharField(max_length=20, choices=State, default=State.PENDING, db_index=True)
    answer = models.TextField(blank=True)
    expires_at = models.DateTimeField(null=True)
