"""Measure Pilothouse and the peer, one after the other, and print the table."""

import argparse
import os
import sys
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

from playwright.sync_api import sync_playwright

from benchmarks.application import Application
from benchmarks.groups import GROUPS
from benchmarks.groups.approvals import HISTORY_VARIABLE
from benchmarks.model import Model
from benchmarks.peer import PeerApplication
from benchmarks.pilothouse import PilothouseApplication
from benchmarks.report import Results, format_table
from benchmarks.rows import Group, Samples
from tests.support import waiting
from tests.support.browser import LAUNCH_OPTIONS


def parse_options() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="python -m benchmarks", description=__doc__)
    parser.add_argument("groups", nargs="*", help=f"any of {', '.join(GROUPS)} (default: all)")
    parser.add_argument("--no-peer", action="store_true", help="measure only Pilothouse")
    parser.add_argument("--seed", type=int, default=1, help="for the histories (default: 1)")
    parser.add_argument("--runs", type=int, default=3, help="samples per row (default: 3)")
    parser.add_argument("--history", default="", help="a Pi history or a directory, for approvals")
    options = parser.parse_args()
    os.environ[HISTORY_VARIABLE] = options.history
    if unknown := [name for name in options.groups if name not in GROUPS]:
        parser.error(f"there is no group {unknown[0]}; choose from {', '.join(GROUPS)}")
    if options.runs < 1:
        parser.error("--runs must be at least 1")
    return options


def measure_group(
    group: Group, application_class: type[Application], seed: int, run_count: int
) -> Results:
    results: Results = {}
    for batch_run_count in [1] * run_count if group.restarts else [run_count]:
        for row, value in run_group(group, application_class, seed, batch_run_count):
            results.setdefault(row, []).append(value)
    return results


def run_group(
    group: Group, application_class: type[Application], seed: int, run_count: int
) -> Samples:
    """Use a new application, model and browser, so that no group affects the next."""
    with (
        TemporaryDirectory(prefix="pilothouse-bench-") as directory,
        closing(Model()) as model,
        closing(application_class(Path(directory), model, seed)) as app,
        sync_playwright() as playwright,
        playwright.chromium.launch(**LAUNCH_OPTIONS) as browser,
    ):
        yield from group.collect_samples(app, browser, run_count)


def main() -> None:
    options = parse_options()
    waiting.MAX_POLL_INTERVAL_SECONDS = 0.02  # Some measurements end with a poll.
    pilothouse_results: Results = {}
    peer_results: Results = {}
    try:
        for name in options.groups or GROUPS:
            group = GROUPS[name]
            print(f"Measuring {name}", file=sys.stderr)
            pilothouse_results |= measure_group(
                group, PilothouseApplication, options.seed, options.runs
            )
            if group.has_peer and not options.no_peer:
                peer_results |= measure_group(group, PeerApplication, options.seed, options.runs)
    finally:  # Print the completed groups even if a later one fails.
        print(format_table(pilothouse_results, peer_results))


if __name__ == "__main__":
    main()
