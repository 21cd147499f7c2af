"""The overhead of the tool dispatcher and the sandbox for an allowed call.

A call is timed at the model, from its reply to the request with the tool result. The baseline, a
call to a nonexistent tool that Pi handles itself, is subtracted. The tool's own work is included.
"""

import asyncio
import subprocess
import time
from collections.abc import Awaitable, Callable
from contextlib import closing
from statistics import median

from aiohttp import web
from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from runtime_manager.broker.scripted_model import Reply, stream_scripted_reply
from tests.support.model import Model, build_bash_call, build_call
from tests.support.tab import BUSY_STATUSES, Tab

READ = Row("Gate and sandbox, added to an allowed read", "ms", Limit(25))
WRITE = Row("Gate and sandbox, added to an allowed write", "ms", Limit(25))
COMMAND = Row("Gate and sandbox, added to an allowed command", "ms", Limit(25))
FIRST_COMMAND = Row("A worker's first command, which starts its sandbox", "ms", Limit(300))
CALL_COUNT = 15
# A lower bound for real models. At 0, a call waits for the panel to index the previous step.
MODEL_LATENCY_SECONDS = 0.1


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    subprocess.run(["git", "init", "-q", app.project], check=True)
    (app.project / "notes.txt").write_text("A line of notes.\n" * 100)
    with closing(Model()) as model:
        app.panel.start().sign_in().add_channel(model.url)
        for _ in range(run_count):
            tab = app.panel.open_session(app.project, mode="auto")
            writes = [
                build_call("write", path="out.txt", content=f"{n}\n") for n in range(CALL_COUNT)
            ]
            baseline_ms = median(time_tool_calls(model, tab, [build_call("absent")] * CALL_COUNT))
            yield (
                FIRST_COMMAND,
                time_tool_calls(model, tab, [build_bash_call("true")])[0] - baseline_ms,
            )
            for row, calls in (
                (READ, [build_call("read", path="notes.txt")] * CALL_COUNT),
                (WRITE, writes),
                (COMMAND, [build_bash_call("true")] * CALL_COUNT),
            ):
                yield row, median(time_tool_calls(model, tab, calls)) - baseline_ms
            assert len(tab.query_rows("approval", "sandboxed AND exit_code = 0")) == CALL_COUNT + 1
            assert len(tab.query_rows("approval", "outcome = 'done'")) == 3 * CALL_COUNT + 1


def time_tool_calls(model: Model, tab: Tab, calls: list[Reply]) -> list[float]:
    request_times: list[float] = []
    reply_times: list[float] = []

    def build_timed_handler(reply: Reply) -> Callable[[web.Request], Awaitable[web.StreamResponse]]:
        async def handle_request(request: web.Request) -> web.StreamResponse:
            request_times.append(time.perf_counter())
            await asyncio.sleep(MODEL_LATENCY_SECONDS)
            reply_times.append(time.perf_counter())
            return await stream_scripted_reply(lambda _: reply, request)

        return handle_request

    assert tab.send(model.add_script(*map(build_timed_handler, [*calls, Reply("Done.")]))) is None
    while tab.status in BUSY_STATUSES:  # Poll slowly, so that polling does not skew the timing.
        time.sleep(0.25)
    tab.wait_until_idle()
    return [
        (requested_at - replied_at) * 1000
        for replied_at, requested_at in zip(reply_times, request_times[1:], strict=False)
    ]
