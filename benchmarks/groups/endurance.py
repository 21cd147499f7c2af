"""The panel's resource growth over 1,500 turns, and the cost of a command that prints 100 MB."""

import time
from contextlib import closing

import psutil
from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.rows import Limit, Row, Samples
from tests.support.model import Model, build_bash_call, build_call
from tests.support.waiting import wait_until

# Each session buffers MAX_BUFFERED_EVENTS events. The five buffers are full after about 800 turns.
WARM_UP_GROWTH = Row("From turn 250 to turn 1,000: added memory", "MiB")
GROWTH = (
    Row("From turn 1,000 to turn 1,500: added memory", "MiB", Limit(2)),
    Row("From turn 1,000 to turn 1,500: added descriptors", "", Limit(5)),
    Row("From turn 1,000 to turn 1,500: added processes", "", Limit(0)),
)
LARGE_OUTPUT_DURATION = Row("A command that prints 100 MB: the whole turn", "ms")
LARGE_OUTPUT_MEMORY = Row("A command that prints 100 MB: added memory", "MiB", Limit(10))
SESSION_COUNT, CONSECUTIVE_TURNS = 5, 10


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    """Rotate five sessions over two workers, which evicts 150 workers. Ignores `run_count`."""
    assert isinstance(app, PilothouseApplication)
    app.panel.env |= {"PILOTHOUSE_MAX_WORKERS": "2", "PILOTHOUSE_IDLE_MINUTES": "0.05"}
    with closing(Model()) as model:
        panel = app.panel.start().sign_in().add_channel(model.url)
        process, tabs, readings = psutil.Process(panel.process.pid), [], []
        for _ in range(SESSION_COUNT):
            tabs.append(panel.open_session(app.project, mode="auto").run("Hello"))
        for turn in range(1500):
            calls = (
                build_bash_call(f"echo {turn} > a.txt"),
                build_call("write", path="b.txt", content=str(turn)),
            )
            tabs[turn // CONSECUTIVE_TURNS % SESSION_COUNT].run(model.add_script(calls[turn % 2]))
            model.requests.clear()
            if turn + 1 in (250, 1000, 1500):
                wait_until(lambda: not panel.find_workers())
                time.sleep(2)
                child_count = len(process.children(recursive=True))
                readings.append((process.memory_info().rss / 2**20, process.num_fds(), child_count))
        assert (app.project / "b.txt").read_text() == "1499"
    yield WARM_UP_GROWTH, readings[1][0] - readings[0][0]
    for row, initial, final in zip(GROWTH, *readings[1:], strict=True):
        yield row, final - initial


def collect_large_output_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    assert isinstance(app, PilothouseApplication)
    with closing(Model()) as model:
        panel = app.panel.start().sign_in().add_channel(model.url)
        tab = panel.open_session(app.project, mode="auto").run(
            model.add_script(build_bash_call("true"))
        )
        process = psutil.Process(panel.process.pid)
        for _ in range(run_count):
            prompt = model.add_script(build_bash_call("yes 'a line of output' | head -c 100000000"))
            initial_rss, started_at = process.memory_info().rss, time.monotonic()
            tab.run(prompt)
            yield LARGE_OUTPUT_DURATION, (time.monotonic() - started_at) * 1000
            yield LARGE_OUTPUT_MEMORY, (process.memory_info().rss - initial_rss) / 2**20
            assert "100,000,000 bytes" in model.get_tool_results(prompt)[0]
