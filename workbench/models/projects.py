"""Projects, permission modes and global preferences."""

import os
from pathlib import Path

from django.db import models


class Mode(models.TextChoices):
    READ_ONLY = "read-only", "Read-only"
    ASK = "ask", "Ask"
    AUTO_EDIT = "auto-edit", "Auto-edit"
    AUTO = "auto", "Auto"


class Preferences(models.Model):
    """At most one row."""

    class WebhookStyle(models.TextChoices):
        NTFY = "ntfy", "ntfy"
        JSON = "json", "JSON"

    default_mode = models.CharField(max_length=20, choices=Mode, default=Mode.READ_ONLY)
    webhook_style = models.CharField(max_length=20, choices=WebhookStyle, default=WebhookStyle.NTFY)

    @classmethod
    def load(cls) -> Preferences:
        return cls.objects.first() or cls(pk=1)


class Project(models.Model):
    path = models.CharField(max_length=4096, unique=True)
    # The enabled resource kinds. An executable kind maps to the digest of its trusted content.
    resources = models.JSONField(default=dict)
    # The resource kinds that sessions no longer offer to enable.
    dismissed_resources = models.JSONField(default=list)
    worktree_of = models.ForeignKey("self", models.SET_NULL, null=True, related_name="worktrees")
    # See `actions.project_removal`. The project is listed while it has an unarchived session.
    removed = models.BooleanField(default=False)

    @property
    def directory(self) -> Path:
        return Path(self.path)

    @property
    def name(self) -> str:
        return self.directory.name or self.path

    @property
    def is_missing(self) -> bool:
        return not (os.path.isabs(self.path) and os.path.isdir(self.path))


class McpSecretGrant(models.Model):
    """The user's consent that one MCP entry of a project receives one stored secret."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="secret_grants")
    name = models.CharField(max_length=100)
    # `McpEntry.digest`, so that an entry with another URL or command has no grant.
    entry_digest = models.CharField(max_length=64)


class ProjectFolder(models.Model):
    """An additional directory that the project's commands can access."""

    project = models.ForeignKey(Project, models.CASCADE, related_name="folders")
    path = models.CharField(max_length=4096)
    writable = models.BooleanField(default=False)
