"""The share of recorded commands that need approval in `auto-edit`, with each suggestion accepted.

The commands are those of the Pi histories that `--history` names. They go through `rules/check`,
and none is run.
"""

import json
import os
import sys
import time
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from tests.support.model import Model

HISTORY_VARIABLE = "BENCHMARK_HISTORY"
APPROVAL_SHARE = Row("Recorded commands that need approval in `auto-edit`", "%", Limit(12))
CHECK_TIME = Row("`rules/check` for a recorded command", "ms")


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    if not (history_path := os.environ.get(HISTORY_VARIABLE)):
        print("Skipped, because --history names no Pi history.", file=sys.stderr)
        return
    path = Path(history_path)
    with closing(Model()) as model, app.panel.start().sign_in().open_api_client() as api:
        app.panel.add_channel(model.url)
        for history_file in sorted(path.rglob("*.jsonl")) if path.is_dir() else [path]:
            rules_url = f"/sessions/{app.panel.open_session(app.project, 'auto-edit').id}/rules"
            decisions = []
            for command in read_commands(history_file, app.project):
                started_at = time.perf_counter()
                verdict = api.post(f"{rules_url}/check", json={"command": command}).json()
                yield CHECK_TIME, (time.perf_counter() - started_at) * 1000
                decisions.append(verdict["decision"])
                for rule in verdict["suggested_rules"]:
                    api.post(rules_url, json=rule | {"effect": "allow"}).raise_for_status()
            if decisions:
                count = len(decisions) - decisions.count("allow")
                print(f"{history_file.name}: {count} of {len(decisions)}", file=sys.stderr)
                yield APPROVAL_SHARE, 100 * count / len(decisions)


def read_commands(history_file: Path, project: Path) -> Iterator[str]:
    """The history's working directory is replaced by `project`."""
    header, *entries = map(json.loads, filter(None, history_file.read_bytes().split(b"\n")))
    for entry in entries:
        if (message := entry.get("message", {})).get("role") == "assistant":
            for block in message["content"]:
                if block.get("name") == "bash" and (command := block["arguments"].get("command")):
                    yield command.replace(header["cwd"], str(project))
