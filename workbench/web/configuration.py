"""The parts of an open page that depend on the synced channels and the installed runtime.

Another process can change both, so a tab's consumer polls `get_configuration_version`.
"""

from django.template.loader import render_to_string

from runtime_manager.models import SyncedChannel
from runtime_manager.runtime.jobs import is_runtime_locked
from runtime_manager.runtime.state import read_state
from workbench.actions.sessions import list_available_modes
from workbench.models import Session
from workbench.sandbox.bubblewrap import get_sandbox_problem, is_sandbox_pending


def get_configuration_version() -> object:
    """A sync replaces every SyncedChannel row, so it changes their ids."""
    runtime = read_state().active
    channel_ids = list(SyncedChannel.objects.values_list("pk", flat=True))
    return channel_ids, runtime, not runtime and is_runtime_locked()


def build_configuration_context(session: Session) -> dict[str, object]:
    has_runtime = read_state().active is not None
    return {
        "modes": list_available_modes(session.mode),
        "no_sandbox": get_sandbox_problem(),
        "is_sandbox_pending": is_sandbox_pending(),
        "has_runtime": has_runtime,
        "is_installing": not has_runtime and is_runtime_locked(),
    }


def render_configuration(session: Session | None) -> str:
    if not session:
        return ""
    context = build_configuration_context(Session.objects.get(pk=session.pk))
    return render_to_string("session/configuration.html", context)
