"""Ten new sessions that concurrently stream a 100 KB reply, each to its own client."""

from concurrent.futures import ThreadPoolExecutor, wait

from playwright.sync_api import Browser

from benchmarks.application import Application
from benchmarks.model import Reply
from benchmarks.processes import get_cpu_seconds, get_pss_mib
from benchmarks.rows import Ratio, Row, Samples

CPU = Row("Ten replies at once: server CPU", "s", Ratio(0.5))
MEMORY = Row("Ten replies at once: peak PSS", "MiB", Ratio(0.5))
SESSION_COUNT = 10
SAMPLE_INTERVAL_SECONDS = 1  # Reading PSS walks every page table, so sample infrequently.


def collect_samples(app: Application, browser: Browser, run_count: int) -> Samples:
    app.start()
    for _ in range(run_count):
        initial_cpu_seconds, peak_mib = get_cpu_seconds(app.pid), 0.0
        with ThreadPoolExecutor(SESSION_COUNT) as pool:
            futures = [
                pool.submit(app.run_without_browser, Reply.create_long())
                for _ in range(SESSION_COUNT)
            ]
            while wait(futures, SAMPLE_INTERVAL_SECONDS).not_done:
                peak_mib = max(peak_mib, get_pss_mib(app.pid))
        for future in futures:
            future.result()
        yield CPU, get_cpu_seconds(app.pid) - initial_cpu_seconds
        yield MEMORY, peak_mib
