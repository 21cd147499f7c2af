"""Creating sessions and changing their settings."""

from collections.abc import Mapping
from itertools import count
from typing import cast

from django.core.exceptions import ValidationError
from django.db import transaction

from runtime_manager.channels.amounts import DollarsField, TokensField
from runtime_manager.channels.model_registry import find_model, get_default_model, list_chat_models
from runtime_manager.common.atomic_files import ensure_private_directory
from runtime_manager.common.exceptions import ConflictError, InvalidInputError, UnavailableError
from runtime_manager.database_locks import lock_row, lock_table
from runtime_manager.demo.tour import SAMPLE_FILES, TOUR_MODEL
from runtime_manager.models import ChannelSettings
from runtime_manager.permissions import (
    SHARED_KEY_NAMESPACE,
    Actor,
    Permission,
    build_project_denial,
    get_key_namespace,
    require_limit_permission,
    require_mode_permission,
    require_permission,
    restrict_default_mode,
)
from workbench.actions.profiles import get_profile_project
from workbench.actions.projects import add_managed_project, add_project
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.lookups import get_profile, list_visible
from workbench.models import Mode, Preferences, Profile, Project, Session, Status, Thinking
from workbench.notifications.pending_items import FAILURE_STATUSES
from workbench.projects.validation import get_managed_projects_directory, validate_project_directory
from workbench.sandbox.bubblewrap import get_sandbox_problem
from workbench.visibility import get_workspace_path, is_granted_project

MAX_TOKEN_LIMIT = 10**12


def create_session(
    actor: Actor,
    project: Project,
    mode: str = "",
    model: str = "",
    *,
    profile: Profile | None = None,
    values: Mapping[str, str] | None = None,
    **fields: object,
) -> Session:
    """The session copies the current defaults, so later changes to them do not affect it."""
    require_permission(actor, Permission.PROMPT)
    require_mode_permission(actor, mode)
    if actor.confinement:
        _require_granted(actor, project, profile)
    validate_project_directory(project.directory)
    if profile:
        mode = mode or restrict_default_mode(actor, profile.spec.mode)
        model = model or profile.spec.model
    if model:
        find_model(model)
    if actor.token_id is not None:
        fields |= {"created_by": actor.label, "creator_token_id": actor.token_id}
    session = Session.objects.create(
        project=project,
        mode=_clean_mode(mode) if mode else _get_default_mode(actor),
        model=model or get_default_model(),
        profile=profile,
        values=_clean_values(profile.spec.values if profile else [], values or {}),
        **fields,
    )
    event_bus.send_on_commit(commands.RefreshSession(session.pk))
    return session


@transaction.atomic
def get_or_create_session(
    actor: Actor,
    *,
    key: str | None = None,
    project_path: str = "",
    profile_name: str = "",
    mode: str = "",
    model: str = "",
    title: str = "",
    instructions: str = "",
    values: Mapping[str, str],
) -> tuple[Session, bool]:
    """Return the session that has `key`, or a new session, and whether it was created."""
    require_permission(actor, Permission.PROMPT)
    require_mode_permission(actor, mode)
    profile = get_profile(actor, profile_name, Permission.PROMPT) if profile_name else None
    if project_path and not (profile and project_path == get_workspace_path(profile)):
        project = add_project(actor, project_path)
    elif project_path and profile:
        project = add_managed_project(actor, profile.workspace_directory)
    elif profile:
        project = get_profile_project(actor, profile)
    else:
        raise InvalidInputError("project_required", "Name a project, a profile or both.")
    if key:
        lock_table(Session)
        if session := _find_session_by_key(actor, key, project, profile, values):
            return session, False
    session = create_session(
        actor,
        project,
        # An explicit mode is validated, so a default that needs a missing sandbox is an error.
        mode or ("" if profile else _get_default_mode(actor)),
        model,
        profile=profile,
        values=values,
        key=key,
        key_namespace=get_key_namespace(actor),
        instructions=instructions,
        title=_clean_title(title) if title else "",
    )
    return session, True


@transaction.atomic
def get_or_create_blank_session(actor: Actor, project: Project) -> Session:
    """Reuse a session that has no prompt, so that its draft is preserved."""
    require_permission(actor, Permission.PROMPT)
    lock_row(project)
    blank_sessions = project.sessions.filter(
        title="",
        mode=_get_default_mode(actor),
        model=get_default_model(),
        archived=False,
        profile=None,
        created_by="",
    )
    return blank_sessions.first() or create_session(actor, project)


def start_channel_session(
    actor: Actor, channel: ChannelSettings, project: Project | None
) -> Session:
    """Create a session on the channel's first model, in an empty workspace without `project`."""
    require_permission(actor, Permission.PROMPT)
    project = project or add_managed_project(actor, get_managed_projects_directory() / "workspace")
    models = list_chat_models(channel)
    return create_session(actor, project, model=f"{channel.name}/{models[0].id}" if models else "")


def start_tour(actor: Actor) -> Session:
    """Each tour gets a new sample project, so that it never overwrites a file."""
    require_permission(actor, Permission.PROMPT)
    parent_directory = ensure_private_directory(get_managed_projects_directory())
    for number in count(1):
        directory = parent_directory / ("tides" if number == 1 else f"tides-{number}")
        try:
            directory.mkdir()
        except FileExistsError:
            continue
        break
    for name, content in SAMPLE_FILES.items():
        (directory / name).write_text(content)
    return create_session(actor, add_managed_project(actor, directory), Mode.ASK, TOUR_MODEL)


def set_mode(actor: Actor, session: Session, mode: str) -> None:
    require_permission(actor, Permission.PROMPT)
    require_mode_permission(actor, mode)
    _update_session(session, mode=_clean_mode(mode))


def set_model(actor: Actor, session: Session, model: str) -> None:
    """Takes effect at the next prompt."""
    require_permission(actor, Permission.PROMPT)
    find_model(model)
    _update_session(session, model=model)


def set_thinking_level(actor: Actor, session: Session, level: str) -> None:
    require_permission(actor, Permission.PROMPT)
    if level not in Thinking.values:
        raise InvalidInputError(
            "unknown_thinking_level",
            "There is no thinking level “{level}”. Choose {levels}.",
            level=level,
            levels=", ".join(Thinking.values),
        )
    _update_session(session, thinking=level)


def parse_dollars(text: str) -> float | None:
    """Blank `text` means no limit."""
    if not text.strip():
        return None
    try:
        return float(DollarsField(min_value=0.0001, max_value=10**6).clean(text))
    except ValidationError as error:
        raise InvalidInputError(
            "invalid_spending_limit",
            "The spending limit was not set. {reason}",
            reason=error.messages[0],
        ) from None


def set_spending_limit(actor: Actor, session: Session, dollars: float | None) -> None:
    """None or 0 removes the limit."""
    require_permission(actor, Permission.PROMPT)
    require_limit_permission(actor)
    _update_session(session, spending_limit=dollars or None)


def parse_tokens(text: str) -> int | None:
    """Blank `text` means no limit."""
    field = TokensField(required=False, min_value=1, max_value=MAX_TOKEN_LIMIT)
    try:
        return cast(int | None, field.clean(text))
    except ValidationError as error:
        raise InvalidInputError(
            "invalid_token_limit",
            "The token limit was not set. {reason}",
            reason=error.messages[0],
        ) from None


def set_token_limit(actor: Actor, session: Session, token_count: int | None) -> None:
    """None or 0 removes the limit."""
    require_permission(actor, Permission.PROMPT)
    require_limit_permission(actor)
    _update_session(session, token_limit=token_count or None)


def rename_session(actor: Actor, session: Session, title: str) -> None:
    require_permission(actor, Permission.PROMPT)
    _update_session(session, title=_clean_title(title))


def set_pinned(actor: Actor, session: Session, pinned: bool) -> None:
    require_permission(actor, Permission.PROMPT)
    _update_session(session, pinned=pinned)


def set_archived(actor: Actor, session: Session, archived: bool) -> None:
    """An archived session is unlisted until its next prompt."""
    require_permission(actor, Permission.PROMPT)
    _update_session(session, archived=archived)


def prewarm_worker(actor: Actor, session: Session) -> None:
    """Start the session's worker ahead of a prompt. It does not block."""
    require_permission(actor, Permission.PROMPT)
    event_bus.send(commands.PrewarmWorker(session.pk))


def mark_read(actor: Actor, session: Session) -> None:
    require_permission(actor, Permission.READ)
    _update_session(session, unread=False)


def set_default_mode(actor: Actor, mode: str) -> None:
    require_permission(actor, Permission.ADMIN)
    Preferences.objects.update_or_create(pk=1, defaults={"default_mode": _clean_mode(mode)})


def close_worker(actor: Actor, session: Session) -> None:
    require_permission(actor, Permission.PROMPT)
    event_bus.request_blocking(commands.CloseWorker(session.pk))


def stop_background_command(actor: Actor, session: Session, command_id: int) -> None:
    """Terminate the background processes that the command started."""
    require_permission(actor, Permission.PROMPT)
    event_bus.send(commands.StopBackgroundCommand(session.pk, command_id))


def dismiss_failure(actor: Actor, session: Session) -> None:
    require_permission(actor, Permission.PROMPT)
    Session.objects.filter(pk=session.pk, status__in=FAILURE_STATUSES).update(status=Status.IDLE)
    event_bus.send_on_commit(commands.RefreshSession(session.pk))


def list_available_modes(current_mode: str = "") -> list[Mode]:
    return [
        mode
        for mode in Mode
        if mode != Mode.AUTO or mode == current_mode or not get_sandbox_problem()
    ]


def _require_granted(actor: Actor, project: Project, profile: Profile | None) -> None:
    if profile:
        get_profile(actor, profile.name, Permission.PROMPT)
    is_workspace = profile and project.path == get_workspace_path(profile)
    if not is_workspace and not is_granted_project(actor, project):
        raise build_project_denial(project.path)


def _find_session_by_key(
    actor: Actor, key: str, project: Project, profile: Profile | None, values: Mapping[str, str]
) -> Session | None:
    """A session in another token's namespace is reused if it matches, and never conflicts."""
    namespace = get_key_namespace(actor)
    visible_sessions = list_visible(actor, Session, Permission.PROMPT).filter(key=key)
    candidates = sorted(
        visible_sessions, key=lambda row: (row.key_namespace != namespace, row.created_at)
    )
    for session in candidates:
        if (session.project, session.profile, session.values) == (project, profile, values):
            return session
    if any(session.key_namespace == SHARED_KEY_NAMESPACE for session in candidates) or (
        Session.objects.filter(key=key, key_namespace=namespace).exists()
    ):
        raise ConflictError(
            "session_key_mismatch", "That key's session has another project, profile or values."
        )
    return None


def _update_session(session: Session, **fields: object) -> None:
    Session.objects.filter(pk=session.pk).update(**fields)
    event_bus.send_on_commit(commands.RefreshSession(session.pk))


def _get_default_mode(actor: Actor) -> str:
    return restrict_default_mode(actor, Preferences.load().default_mode)


def _clean_title(title: str) -> str:
    title = " ".join(title.replace("\0", " ").split())
    if not 0 < len(title) <= 200:
        raise InvalidInputError("invalid_title", "A title has 1 to 200 characters. Correct it.")
    return title


def _clean_mode(mode: str) -> Mode:
    if mode not in Mode.values:
        raise InvalidInputError(
            "unknown_mode",
            "There is no mode “{mode}”. Choose one of: {modes}.",
            mode=mode,
            modes=", ".join(Mode.values),
        )
    if mode not in list_available_modes():
        raise UnavailableError(
            "mode_needs_sandbox",
            "The mode {mode} needs a sandbox. {problem}",
            mode=mode,
            problem=get_sandbox_problem(),
        )
    return Mode(mode)


def _clean_values(expected_names: list[str], values: Mapping[str, str]) -> dict[str, str]:
    if set(expected_names) != set(values):
        raise InvalidInputError(
            "profile_values_mismatch",
            "Give exactly the values that the profile lists: {names}.",
            names=", ".join(expected_names) or "none",
        )
    for name, value in values.items():
        if not 0 < len(value) <= 4096 or "\0" in value:
            raise InvalidInputError(
                "invalid_profile_value",
                "The value {name} is a text of 1 to 4,096 characters. Correct it.",
                name=name,
            )
    return dict(values)
