"""Resolves a session's profile to the settings of its worker."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from pathlib import Path

from workbench.models import Session
from workbench.models.profile_spec import BUILT_IN_TOOL_NAMES, ProfileSpec

_DEFAULT_SPEC = ProfileSpec(name="none", tools=list(BUILT_IN_TOOL_NAMES))


@dataclass(frozen=True)
class ResolvedProfile:
    spec: ProfileSpec = _DEFAULT_SPEC
    files_directory: Path = Path("/nonexistent")
    state_directory: Path = Path("/nonexistent")
    values: Mapping[str, str] = field(default_factory=dict)

    @property
    def skills(self) -> tuple[Path, ...]:
        return tuple((self.files_directory / name).resolve() for name in self.spec.skills)

    @property
    def extensions(self) -> tuple[Path, ...]:
        return tuple(self.files_directory / name for name in self.spec.extensions)


def resolve_profile(session: Session) -> ResolvedProfile:
    if not (profile := session.profile):
        return ResolvedProfile()
    spec = profile.spec
    # Its project directory is empty, so `read` can access only the skills.
    if session.embedded:
        spec = spec.model_copy(update={"tools": ["read"] if spec.skills else []})
    return ResolvedProfile(spec, profile.files_directory, profile.state_directory, session.values)
