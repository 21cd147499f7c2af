"""The cost of checkpoints: a turn and its undo by the project's size, and a journaled `npm ci`."""

import json
import subprocess
import time
from contextlib import closing
from functools import partial
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.groups.tool_overhead import time_tool_calls
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from benchmarks.timing import time_call
from tests.support.file_trees import commit_all, write_tree
from tests.support.model import Model, build_bash_call, build_edit_call
from tests.support.panel import Panel

FILE_COUNTS = (2_000, 50_000)
NPM_SLOWDOWN = Row("`npm ci` in a session, divided by its time in a terminal", "x", Limit(1.4))
NPM_DEPENDENCIES = {"eslint": "9", "express": "5", "lodash": "4", "typescript": "5"}
NPM_OPTIONS = "--cache .npm --ignore-scripts --no-audit --no-fund --no-update-notifier"


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    with closing(Model()) as model:
        panel = app.panel.start().sign_in().add_channel(model.url)
        for file_count in FILE_COUNTS:
            yield from time_turns(panel, model, app.project / str(file_count), run_count)
        yield from time_npm_ci(panel, model, app.project / "npm", run_count)


def build_file_path(number: int) -> str:
    return f"package{number // 500}/module{number // 20}/file{number}.py"


def time_turns(panel: Panel, model: Model, project: Path, run_count: int) -> Samples:
    """The project's name is its file count. An undo closes the worker, so the turns come first."""
    file_count = int(project.name)
    turn_row = Row(f"Turn with one edit and one command, {file_count:,} files", "ms")
    undo_row = Row(f"Undo of that turn, {file_count:,} files", "ms")
    files = {build_file_path(n): f"value = {n}\n" + "pass\n" * 100 for n in range(file_count)}
    tab = panel.open_session(commit_all(write_tree(project, files)), mode="auto")
    tab.run(model.add_script(build_bash_call("true")))
    for number in range(run_count):
        calls = (
            build_edit_call(build_file_path(number), "value", "changed"),
            build_bash_call(f"echo done >> {build_file_path(file_count - 1 - number)}"),
        )
        started_at = time.perf_counter()
        tab.run(model.add_script(*calls))
        yield turn_row, (time.perf_counter() - started_at) * 1000
    with panel.open_api_client() as api:
        for checkpoint in tab.query_rows("checkpoint")[1:]:
            started_at = time.perf_counter()
            response = api.post(f"/sessions/{tab.id}/undo", json={"turn": checkpoint["id"]})
            yield undo_row, (time.perf_counter() - started_at) * 1000
            assert len(response.json()["files"]) == 2


def time_npm_ci(panel: Panel, model: Model, project: Path, run_count: int) -> Samples:
    write_tree(project, {"package.json": json.dumps({"dependencies": NPM_DEPENDENCIES})})
    run_in_terminal = partial(subprocess.run, shell=True, cwd=project, check=True)
    run_in_terminal(f"npm install --silent --no-omit-lockfile-registry-resolved {NPM_OPTIONS}")
    command = f"npm ci --silent --offline {NPM_OPTIONS}"
    tab = panel.open_session(project, mode="auto")
    tab.run(model.add_script(build_bash_call("true")))
    for _ in range(run_count):
        terminal_ms = time_call(partial(run_in_terminal, command))
        [session_ms] = time_tool_calls(model, tab, [build_bash_call(command)])
        assert tab.query_rows("approval")[-1]["exit_code"] == 0
        yield NPM_SLOWDOWN, session_ms / terminal_ms
