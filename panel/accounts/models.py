"""Login links and API tokens."""

from pathlib import Path

from django.db import models
from django.utils.translation import gettext_lazy

from runtime_manager.common.config import get_config
from runtime_manager.permissions import Actor, Confinement, build_token_actor
from workbench.models import Profile


class LoginLink(models.Model):
    digest = models.CharField(max_length=64, unique=True)
    expires_at = models.DateTimeField()


class Scope(models.TextChoices):
    """The values of `Permission`, with their descriptions for the token page."""

    READ = "read", gettext_lazy("See sessions, their events and their changes.")
    PROMPT = "prompt", gettext_lazy("Start sessions, send prompts and stop runs.")
    APPROVE = "approve", gettext_lazy("Read, answer approvals, choose automatic modes and undo.")
    ADMIN = "admin", gettext_lazy("Everything, with profiles, channels and the runtime.")


class Token(models.Model):
    """Sessions identify their creator by its id, which AUTOINCREMENT never reuses.

    A migration that rebuilds this table on SQLite must preserve its row in `sqlite_sequence`.
    """

    name = models.CharField(max_length=80, unique=True)
    digest = models.CharField(max_length=64, unique=True)
    scopes = models.JSONField()
    # Null means all projects and profiles. A path in the data directory is relative to it, so
    # that it stays valid when a backup is restored to another directory.
    project_paths = models.JSONField(null=True)
    profiles = models.ManyToManyField(Profile, related_name="+")
    created_at = models.DateTimeField(auto_now_add=True)
    used_at = models.DateTimeField(null=True)

    class Meta:
        ordering = ["name"]

    @property
    def has_all_projects(self) -> bool:
        return self.project_paths is None

    @property
    def project_directories(self) -> list[Path]:
        data_directory = get_config().data_dir.resolve()
        return [data_directory / path for path in self.project_paths or ()]

    @property
    def profile_names(self) -> list[str]:
        return sorted(profile.name for profile in self.profiles.all())

    @property
    def actor(self) -> Actor:
        confinement = None
        if not self.has_all_projects:
            profile_ids = frozenset(self.profiles.values_list("pk", flat=True))
            confinement = Confinement(tuple(self.project_directories), profile_ids)
        return build_token_actor(self.pk, self.name, self.scopes, confinement, self.digest)
