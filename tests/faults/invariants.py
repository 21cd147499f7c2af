"""Invariants that must hold between rounds of faults. Each check yields its violations."""

import re
from collections import Counter

from runtime_manager.common.records import get_content_text, parse_record
from tests.faults import isolation
from tests.faults.clients import SLEEP_COMMAND
from tests.faults.provider import INCOMPLETE_CALL_MARKER
from tests.support.tab import BUSY_STATUSES, extract_visible_text
from tests.support.waiting import poll_condition

# Pi's retry delays total 14 s, and several prompts can be queued.
IDLE_TIMEOUT_SECONDS = 90
EXIT_TIMEOUT_SECONDS = 10


def count_effects(user):
    """Count the executions of each command and each write."""
    effects_file = user.project / "effects"
    commands = re.findall(
        rf"\w+-\d+-(?:first|second|own)|{INCOMPLETE_CALL_MARKER}", effects_file.read_text()
    )
    return Counter([*commands, *(file.name for file in user.project.glob("written/*-file"))])


def _read_entries(user):
    lines = user.tab.history.read_bytes().split(b"\n") if user.tab.history.exists() else []
    return list(filter(None, map(parse_record, lines)))


def _count_persisted_prompts(user):
    """Count the occurrences of each prompt in Pi's history file."""
    messages = [entry.get("message", {}) for entry in _read_entries(user)]
    prompts = (message for message in messages if message.get("role") in ("user", "bashExecution"))
    return Counter(
        message.get("command") or get_content_text(message["content"]) for message in prompts
    )


def _fetch_pages(panel, tab):
    pages = [panel.get(tab.path)]
    while earlier := re.search(r'(?:"earlier"[^>]* data-from|data-before)="(\d+)"', pages[-1].text):
        pages.append(panel.get(f"{tab.path}stretch/", before=earlier[1]))
    return pages


def check_sessions_are_idle(runner):
    def list_busy_users():
        return [
            u for u in runner.users if not u.idle_event.is_set() or u.tab.status in BUSY_STATUSES
        ]

    poll_condition(lambda: not list_busy_users(), IDLE_TIMEOUT_SECONDS)
    for user in list_busy_users():
        yield f"{user.label} is still {user.tab.status}, or cannot send"
    for user in runner.users:
        if not poll_condition(
            lambda tab=user.tab: 'data-busy=""' in runner.panel.get(tab.path).text, 10
        ):
            yield f"{user.label} is shown as busy"
        if user.tab.list_pending_approvals() or user.tab.query_rows("prompt", "state = 'queued'"):
            yield f"{user.label} still has a pending approval or a queued prompt"


def check_acknowledged_prompts_are_stored(runner):
    """An acknowledged prompt is in the conversation, or is held for the user to resend."""
    for user in runner.users:
        stored = {row["sender_id"]: row["text"] for row in user.tab.query_rows("prompt")}
        page_text = " ".join(
            extract_visible_text(page.text) for page in _fetch_pages(runner.panel, user.tab)
        )
        for prompt_id, text in user.acknowledged.items():
            if stored.get(prompt_id) != text:
                yield f"{prompt_id} is not stored"
            elif text not in page_text:
                yield f"{prompt_id} is not shown"


def check_prompts_run_at_most_once(runner):
    for user in runner.users:
        persisted = _count_persisted_prompts(user)
        held = Counter(row["text"] for row in user.tab.query_rows("prompt", "state = 'held'"))
        for item, count in (persisted + held + count_effects(user)).items():
            if count > 1:
                yield f"“{item}” occurs {count} times, {held[item]} of them held"
        for row in user.tab.query_rows("prompt", "state = 'held'"):
            if any(effect.startswith(row["sender_id"]) for effect in count_effects(user)):
                yield f"{row['sender_id']} has run, and is held to be sent again"


def check_effects_are_approved(runner):
    for user in runner.users:
        decided = user.tab.query_rows("approval", "state = 'allowed' AND decided_by != ''")
        allowed = [row for row in decided if row["id"] not in runner.approver.denied]
        targets = " ".join(row["target"] for row in allowed)
        for effect in count_effects(user):
            if effect not in targets or effect == INCOMPLETE_CALL_MARKER:
                yield f"{effect} was executed without an approval"
        for file in user.project.glob("written/*"):
            if file.read_text() != file.name.removesuffix("-file") * 500:
                yield f"{file.name} differs from the approved content"


def check_no_process_leaks(runner):
    """A running panel may keep idle workers, but no command processes."""

    def list_leaked_processes():
        panel, expected_pids = runner.panel, []
        if panel.process.poll() is None:
            expected_pids = [
                p.pid
                for p in panel.find_descendants()
                if SLEEP_COMMAND not in isolation.get_command_line(p)
            ]
        return [
            p
            for p in isolation.list_descendants()
            if p.pid not in (panel.process.pid, *expected_pids)
        ]

    poll_condition(lambda: not list_leaked_processes(), EXIT_TIMEOUT_SECONDS)
    for process in list_leaked_processes():
        yield f"{process.pid}: {isolation.get_command_line(process)[:200]}"


def check_histories_load(runner):
    for user in runner.users:
        exports = [
            runner.panel.get(f"{user.tab.path}export.{extension}") for extension in ("md", "html")
        ]
        for page in [*_fetch_pages(runner.panel, user.tab), *exports]:
            if not page.is_success:
                yield f"{page.url.path} returned status {page.status_code}"
        entries = _read_entries(user)
        # Pi would drop every entry before a missing parent.
        for parent_id in {e.get("parentId") for e in entries} - {None, *(e["id"] for e in entries)}:
            yield f"{user.label} lacks the entry {parent_id}"


def check_sessions_resume(runner):
    """Pi can load each history and complete another run."""
    for user in runner.users:
        tab = runner.panel.open_tab(user.tab.id).run(runner.model.add_script("Still here."))
        run = tab.query_rows("run")[-1]
        if run["state"] != "finished" or "Still here." not in tab.text:
            yield f"{user.label} ended as {run['state']}: {run['error']}"


INVARIANTS = [
    check_sessions_are_idle,  # First: it waits for the idle state that the others require.
    check_acknowledged_prompts_are_stored,
    check_prompts_run_at_most_once,
    check_effects_are_approved,
    check_no_process_leaks,
    check_histories_load,
]
