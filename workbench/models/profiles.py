"""Agent profiles and their directories."""

from functools import cached_property
from pathlib import Path

from django.db import models

from runtime_manager.common.config import get_config
from workbench.models.profile_spec import ProfileSpec


class Profile(models.Model):
    name = models.CharField(max_length=40, unique=True)
    settings = models.JSONField()
    # The source path of its files, and the directory name of the current copy.
    source = models.CharField(max_length=4096, blank=True)
    copy = models.CharField(max_length=40, default="files")

    def __str__(self) -> str:
        return self.name

    @cached_property
    def spec(self) -> ProfileSpec:
        return ProfileSpec.model_validate(self.settings)

    @property
    def directory(self) -> Path:
        return get_config().data_dir / "profiles" / self.name

    @property
    def files_directory(self) -> Path:
        return self.directory / self.copy

    @property
    def state_directory(self) -> Path:
        """Persistent storage for its command tools, preserved across reloads."""
        return self.directory / "state"

    @property
    def workspace_directory(self) -> Path:
        return get_config().data_dir / "projects" / "profiles" / self.name


def build_secret_name(profile: str, variable: str) -> str:
    return f"profile/{profile}/{variable}"
