"""The session page and its controls."""

from collections.abc import Callable
from uuid import UUID

from django.http import Http404, HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils.translation import gettext
from django.views.decorators.http import require_POST

from runtime_manager.demo.tour import FIRST_PROMPT, TOUR_MODEL
from runtime_manager.permissions import Actor, get_request_actor
from runtime_manager.templatetags.basics import format_dollars
from runtime_manager.views.responses import build_success_response
from workbench.actions import history, prompts, sessions
from workbench.event_bus.bus import event_bus
from workbench.event_bus.commands import GetSnapshot
from workbench.history.pagination import (
    TranscriptPage,
    read_page,
    read_page_after,
    read_page_around,
)
from workbench.history.tool_calls import read_call_detail
from workbench.history.turn_start import extend_to_turn_start
from workbench.lookups import get_project, get_session, list_visible
from workbench.models import Session
from workbench.web.configuration import build_configuration_context
from workbench.web.forms import (
    ForkForm,
    OffsetForm,
    SessionChangeForm,
    SessionPageForm,
    TranscriptPageForm,
)
from workbench.web.sidebar import get_session_batch

_ACTIONS_BY_FIELD: dict[str, Callable[[Actor, Session, str], None]] = {
    "mode": sessions.set_mode,
    "model": sessions.set_model,
    "thinking": sessions.set_thinking_level,
    "title": sessions.rename_session,
    "limit": lambda actor, session, text: sessions.set_spending_limit(
        actor, session, sessions.parse_dollars(text)
    ),
    "token_limit": lambda actor, session, text: sessions.set_token_limit(
        actor, session, sessions.parse_tokens(text)
    ),
    "pinned": lambda actor, session, text: sessions.set_pinned(actor, session, text == "yes"),
    "archived": lambda actor, session, text: sessions.set_archived(actor, session, text == "yes"),
    "folder": history.move_session,
}


def show_home(request: HttpRequest) -> HttpResponse:
    listed_sessions = list_visible(get_request_actor(request), Session).filter(
        archived=False, embedded=False
    )
    latest_id = listed_sessions.order_by("-active_at").values_list("pk", flat=True).first()
    # The page sets its own URL in the browser, which saves the round trip of a redirect.
    return show_session(request, latest_id) if latest_id else redirect("setup")


def show_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    snapshot = event_bus.request_blocking(GetSnapshot(session.pk))
    target_seq = SessionPageForm.parse(request.GET)["at"]
    page = (
        read_page_around(session, target_seq)
        if target_seq
        else TranscriptPage(list(snapshot.items), snapshot.earlier)
    )
    context = build_configuration_context(session) | {
        "session": session,
        "session_id": session.pk,
        "page": page,
        "extended_page": extend_to_turn_start(session, page),
        "cursor": "" if target_seq else snapshot.cursor,
        "state": snapshot.state,
        "suggestion": FIRST_PROMPT if session.model == TOUR_MODEL and not session.title else "",
    }
    return render(request, "session/page.html", context)


def get_transcript_page(request: HttpRequest, session_id: UUID) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    values = TranscriptPageForm.parse(request.GET)
    if values["after"] is not None:
        page = read_page_after(session, values["after"])
    else:
        page = read_page(session, values["before"])
    extended_page = extend_to_turn_start(session, page)
    context = {"session_id": session_id, "page": page, "extended_page": extended_page}
    return render(request, "session/transcript_page.html", context)


def show_call_detail(request: HttpRequest, session_id: UUID, seq: int, key: str) -> HttpResponse:
    session = get_session(get_request_actor(request), session_id)
    if not (call := read_call_detail(session, seq, key)):
        raise Http404
    return render(request, "session/call_detail.html", {"call": call, "session_id": session_id})


def list_sessions(request: HttpRequest) -> HttpResponse:
    batch = get_session_batch(get_request_actor(request), OffsetForm.parse(request.GET)["start"])
    return render(request, "sidebar/groups.html", {"batch": batch})


@require_POST
def create_session(request: HttpRequest, project_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    session = sessions.get_or_create_blank_session(actor, get_project(actor, project_id))
    return redirect("session", session.pk)


@require_POST
def start_tour(request: HttpRequest) -> HttpResponse:
    return redirect("session", sessions.start_tour(get_request_actor(request)).pk)


@require_POST
def change_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor = get_request_actor(request)
    session = get_session(actor, session_id)
    for name, text in SessionChangeForm.parse(request.POST).items():
        if text is not None:
            _ACTIONS_BY_FIELD[name](actor, session, text)
    return build_success_response(request, _describe_limit_change(request, session))


def _describe_limit_change(request: HttpRequest, session: Session) -> str:
    """States the stored value, so that the user sees how the typed amount was parsed."""
    if "limit" in request.POST:
        session.refresh_from_db()
        if not session.spending_limit:
            return gettext("This session has no spending limit.")
        limit = format_dollars(session.spending_limit)
        return gettext("The spending limit is {limit}.").format(limit=limit)
    if "token_limit" in request.POST:
        session.refresh_from_db()
        if not session.token_limit:
            return gettext("This session has no token limit.")
        return gettext("The token limit is {limit:,}.").format(limit=session.token_limit)
    return ""


@require_POST
def fork_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor = get_request_actor(request)
    session = get_session(actor, session_id)
    values = ForkForm.parse(request.POST)
    fork = history.fork_session(actor, session, values["before"], values["key"])
    if "HX-Request" in request.headers:
        return HttpResponse(str(fork.pk), "text/plain")
    return redirect("session", fork.pk)


@require_POST
def switch_branch(request: HttpRequest, session_id: UUID, seq: int) -> HttpResponse:
    actor = get_request_actor(request)
    history.switch_branch(actor, get_session(actor, session_id), seq)
    if "HX-Request" in request.headers:
        return build_success_response(request)
    return redirect("session", session_id)


@require_POST
def delete_session(request: HttpRequest, session_id: UUID) -> HttpResponse:
    actor = get_request_actor(request)
    history.delete_session(actor, get_session(actor, session_id))
    return redirect("home")


@require_POST
def stop_command(request: HttpRequest, session_id: UUID, command_id: int) -> HttpResponse:
    actor = get_request_actor(request)
    sessions.stop_background_command(actor, get_session(actor, session_id), command_id)
    return build_success_response(request)


def create_action_view(action: Callable[[Actor, Session], object]) -> Callable[..., HttpResponse]:
    """Build the view for an `action` that takes only the actor and the session."""

    @require_POST
    def run_action(request: HttpRequest, session_id: UUID) -> HttpResponse:
        actor = get_request_actor(request)
        action(actor, get_session(actor, session_id))
        return build_success_response(request)

    return run_action


stop_run = create_action_view(prompts.stop_run)
continue_run = create_action_view(prompts.continue_run)
compact_session = create_action_view(prompts.compact_session)
close_worker = create_action_view(sessions.close_worker)
dismiss_failure = create_action_view(sessions.dismiss_failure)
