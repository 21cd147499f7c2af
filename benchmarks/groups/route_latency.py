"""Pages, API routes and commands at the usual size and at ten times that.

The usual size is 200 sessions, one more of 5,000 entries, 2,000 files, 20 of them changed,
1,000 requests in the audit trail, and a channel with OpenRouter's catalogue.
The inbox has a separate group.
"""

import secrets
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from functools import partial

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.histories import write_history
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Row, Samples
from tests.support.model import Model, build_bash_call

PAGES = (
    *("/sessions/", "/projects/", "/projects/1/", "/history/", "/history/?q=parser", "/usage/"),
    *("/needs-you/", "/audit/", "/audit/export/", "/channels/", "/channels/new/", "/runtime/"),
    *("/channels/models/", "/workers/", "/profiles/", "/tokens/", "/settings/", "/setup/"),
    *("/sessions/LONG/", "/sessions/LONG/stretch/?before=100"),
    *(f"/sessions/LONG/export.{suffix}" for suffix in ("md", "html", "jsonl")),
    *(f"/sessions/BUSY/pane/{part}/" for part in ("changes", "undo", "coverage", "files")),
    *("/sessions/BUSY/", "/sessions/BUSY/complete/?q=@file-1"),
)
ROUTES = (
    *("sessions", "sessions?q=parser", "sessions/LONG", "sessions/LONG/messages", "approvals"),
    *(f"sessions/BUSY/{part}" for part in ("queue", "checkpoints", "changes", "undo")),
    *("dialogs", "profiles", "providers", "channels", "models", "runtime", "openapi.json"),
)
COMMANDS = (
    *("--help", "login-link", "doctor", "runtime status", "channel list", "channel sync"),
    *("channel models", "token list", "profile list"),
)
_DUPLICATE_APPROVALS_SQL = """
    WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < ?)
    INSERT INTO workbench_approval ({0}) SELECT {0} FROM workbench_approval, n WHERE id = 1"""


def _iterate_operations(
    app: PilothouseApplication, model: Model, scale: int
) -> Iterator[tuple[str, Callable[[], object]]]:
    for _ in range(200 * scale):
        app.add_history(20)
    history = app.add_history(5000 * scale)
    for number in range(2000 * scale):
        (directory := app.project / f"folder-{number // 100}").mkdir(exist_ok=True)
        (directory / f"file-{number}.py").write_text(f"value = {number}\n" * 40)
    app.start()
    panel = app.panel.add_channel(model.url, "scripted")
    for number in range(scale):  # No prompt uses them, so nothing is sent to the provider.
        panel.add_channel("", f"router-{number}", provider="openrouter", api="", model_ids="")
    tab = panel.open_session(app.project, mode="auto", model="scripted/alpha")
    tab.run(model.add_script(build_bash_call(f"ls */*.py | head -{20 * scale} | xargs sed -i 1d")))
    columns = ", ".join(name for name in tab.query_rows("approval")[0] if name != "id")
    panel.query(_DUPLICATE_APPROVALS_SQL.format(columns), 1000 * scale)
    long_id, api = app.get_session_url(history).split("/")[-2], panel.open_api_client()

    def send_request(client, method: str, path: str, **options: object) -> None:
        url = path.replace("LONG", long_id).replace("BUSY", tab.id)
        client.request(method, url, **options).raise_for_status()

    def undo_and_redo() -> None:
        undo_result = api.post(f"sessions/{tab.id}/undo").raise_for_status().json()
        send_request(api, "POST", "sessions/BUSY/undo", json={"turn": undo_result["checkpoint"]})

    def create_backup() -> None:
        panel.run_cli("backup", "--replace", app.directory / "backup", input="a passphrase")

    def import_history() -> None:
        seed = secrets.randbits(30)
        directory = app.directory / f"import-{seed}"
        write_history(directory, str(app.project), 500 * scale, seed, 1)
        panel.run_cli("import", directory)

    yield from ((f"Page {path}", partial(send_request, panel.http, "GET", path)) for path in PAGES)
    yield from ((f"GET {path}", partial(send_request, api, "GET", path)) for path in ROUTES)
    project = {"project": str(app.project)}
    yield "POST sessions", partial(send_request, api, "POST", "sessions", json=project)
    yield (
        "PATCH sessions/LONG",
        partial(send_request, api, "PATCH", "sessions/LONG", json={"pinned": True}),
    )
    yield "POST sessions/BUSY/undo, and back", undo_and_redo
    yield "Fork LONG", lambda: panel.post(f"/sessions/{long_id}/fork/").raise_for_status()
    yield from (
        (f"pilothouse {command}", partial(panel.run_cli, *command.split())) for command in COMMANDS
    )
    yield "pilothouse ask", partial(panel.run_cli, "ask", "Hello", "--project", app.project)
    yield "pilothouse import", import_history
    yield "pilothouse backup", create_backup


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    for scale, size_label in ((1, "usual"), (10, "ten times")):
        (directory := app.directory / str(scale)).mkdir()
        with (
            closing(PilothouseApplication(directory, app.model, app.seed)) as instance,
            closing(Model()) as model,
        ):
            for name, operation in _iterate_operations(instance, model, scale):
                for _ in range(run_count):
                    started_at = time.perf_counter()
                    operation()
                    yield (
                        Row(f"{name}: {size_label}", "ms"),
                        (time.perf_counter() - started_at) * 1000,
                    )
