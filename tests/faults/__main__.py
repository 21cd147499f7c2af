"""Injects faults into a panel under load, and checks the invariants.

The seed determines the faults, their order and each user's prompts, but not the timing.
"""

import argparse
import os
import sys
import tempfile
from pathlib import Path

from tests.faults.isolation import enter_namespace
from tests.faults.runner import FaultRunner


def main():
    parser = argparse.ArgumentParser(prog="python -m tests.faults", description=__doc__)
    parser.add_argument("--faults", type=int, default=200)
    parser.add_argument("--seed", type=int, default=int.from_bytes(os.urandom(2)))
    parser.add_argument("--keep", type=Path, help="a new directory for the log and the data")
    options = parser.parse_args()
    enter_namespace()
    print(f"Seed {options.seed}", flush=True)
    with tempfile.TemporaryDirectory(prefix="faults-") as directory:
        violations = FaultRunner(Path(directory), options.seed).run(options.faults, options.keep)
    print(*violations or ["Every invariant held."], sep="\n")
    return bool(violations)


sys.exit(main())
