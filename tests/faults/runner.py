"""Runs rounds of faults under load, and checks the invariants after each round."""

import shutil
import time
from collections import Counter
from contextlib import ExitStack
from random import Random

from tests.faults import invariants, isolation
from tests.faults.clients import Approver, User
from tests.faults.faults import FAULTS, RESTART_FAULTS, kill_panel
from tests.faults.provider import FailingModel
from tests.support.panel import Panel

# One more session than there are workers, so that some runs wait.
MODES = ("ask", "ask", "auto-edit", "auto")
FAULTS_PER_ROUND = FAULTS * 3
MAX_INJECTION_ATTEMPTS = 10


class FaultRunner:
    def __init__(self, directory, seed):
        self.directory, self.seed = directory, seed
        self.fault_counts = Counter()

    def run(self, fault_count, output_directory=None):
        """Return the invariant violations. Stop after the first round that has any."""
        started_at = time.monotonic()
        with ExitStack() as stack:
            self._start_components(stack)
            if output_directory:
                stack.callback(shutil.copytree, self.directory, output_directory, symlinks=True)
            violations = []
            while not violations and (injected_count := self.fault_counts.total()) < fault_count:
                self._run_round(FAULTS_PER_ROUND[: fault_count - injected_count])
                violations = self._check_invariants(*invariants.INVARIANTS)
                print(
                    f"{self.fault_counts.total()} faults, {time.monotonic() - started_at:.0f} s",
                    flush=True,
                )
            violations = violations or self._check_invariants(invariants.check_sessions_resume)
            self._print_counts()
            self.panel.stop()
            return violations + self._check_invariants(invariants.check_no_process_leaks)

    def _create_random(self, *purpose):
        return Random(repr((self.seed, *purpose)))

    def _start_components(self, stack):
        stack.enter_context(isolation.mount_small_disk(self.directory / "data"))
        self.projects = stack.enter_context(isolation.mount_small_disk(self.directory / "projects"))
        self.model = FailingModel()
        self.panel = Panel(self.directory, max_workers=len(MODES) - 1, provider_timeout_seconds=2)
        stack.callback(self.panel.close)
        api = self.panel.start().sign_in().add_channel(self.model.url).open_api_client()
        self.approver = Approver(api, self._create_random("approver"))
        self.users = []
        for number, mode in enumerate(MODES):
            name = f"user{number}"
            tab = self.panel.open_session(project := self.projects / name, mode)
            (project / "effects").touch()
            self.users.append(User(name, tab, project, self.model, api, self._create_random(name)))
        for client in (self.approver, *self.users):
            stack.callback(client.stop_event.set)

    def _run_round(self, faults):
        self._create_random("order", self.fault_counts.total()).shuffle(faults)
        # A restart ends every run, so it would hide one that hangs after an earlier fault.
        faults.sort(key=lambda fault: fault not in RESTART_FAULTS)
        for user in self.users:
            user.idle_event.clear()
            user.active_event.set()
        for fault in faults:
            random = self._create_random("fault", self.fault_counts.total())
            time.sleep(random.uniform(1, 5) if fault is kill_panel else random.uniform(0, 0.6))
            is_injected = any(fault(self, random) for _ in range(MAX_INJECTION_ATTEMPTS))
            assert is_injected, f"{fault.__name__} found no target: the panel has stopped working"
            self.fault_counts[fault.__name__] += 1
        for user in self.users:
            user.active_event.clear()

    def _check_invariants(self, *checks):
        return [f"{check.__name__}: {violation}" for check in checks for violation in check(self)]

    def _print_counts(self):
        def count_states(table):
            return Counter(
                row["state"] for row in self.panel.query(f"SELECT state FROM workbench_{table}")
            )

        prompt_counts = {
            "acknowledged": sum(len(user.acknowledged) for user in self.users),
            "resent after acknowledgement": sum(user.resend_count for user in self.users),
            "held": count_states("prompt")["held"],
        }
        counts = {
            "Faults": self.fault_counts,
            "Prompts": prompt_counts,
            "Runs": count_states("run"),
        }
        counts["Requests"] = count_states("approval")
        counts["Effects"] = {
            "counted": sum(invariants.count_effects(u).total() for u in self.users)
        }
        for title, numbers in counts.items():
            print(f"{title}: {', '.join(f'{n} {name}' for name, n in sorted(numbers.items()))}")
