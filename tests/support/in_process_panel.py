"""The real supervisor and database in the tests' process, with a FakeBackend."""

import asyncio
import secrets
import threading

from runtime_manager.demo.tour import TOUR_PROVIDER
from runtime_manager.permissions import build_owner_actor
from runtime_manager.runtime.state import InstalledRuntime, RuntimeState, write_state
from tests.support.fake_backend import FakeBackend
from tests.support.waiting import DEFAULT_TIMEOUT_SECONDS, wait_until
from workbench.actions.prompts import stop_run, submit_prompt
from workbench.event_bus import commands
from workbench.event_bus.bus import event_bus
from workbench.models import Approval, Project, Session
from workbench.runs.approvals import get_approval_card_key, record_decision
from workbench.supervisor.supervisor import Supervisor

OWNER = build_owner_actor("owner")


class InProcessPanel:
    def __init__(self, project_directory):
        self.backend = FakeBackend()
        self.project = Project.objects.create(path=str(project_directory))
        installed = InstalledRuntime(version="1.0.0", folder="fake", toolchain="fake")
        self.runtime_directory = installed.get_runtime().directory
        self.runtime_directory.mkdir(parents=True)
        write_state(RuntimeState(active=installed))

    def start(self):
        self.loop = asyncio.new_event_loop()
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.supervisor = Supervisor(self.backend, event_bus)
        self.supervisor.start(self.loop)
        return self

    def stop(self):
        """Fails if a task has outlived the shutdown."""
        leftover_tasks = self.run_in_loop(self._shut_down())
        self.loop.call_soon_threadsafe(self.loop.stop)
        self._thread.join()
        self.loop.close()
        assert leftover_tasks == []

    def run_in_loop(self, coroutine):
        future = asyncio.run_coroutine_threadsafe(coroutine, self.loop)
        return future.result(DEFAULT_TIMEOUT_SECONDS)

    def create_session(self, mode="ask"):
        model = f"{TOUR_PROVIDER.name}/{TOUR_PROVIDER.models[0].id}"
        return Session.objects.create(project=self.project, mode=mode, model=model)

    def submit(self, session, text="Hello", script=None):
        if script:
            self.backend.scripts[text] = script
        session.refresh_from_db()
        return submit_prompt(OWNER, session, secrets.token_hex(8), text)

    def stop_run(self, session):
        stop_run(OWNER, session)

    def wait_for_run(self, prompt):
        """Returns the run once it has ended."""
        wait_until(lambda: prompt.session.runs.filter(prompts=prompt).exclude(ended_at=None))
        return prompt.session.runs.get(prompts=prompt)

    def run(self, session, text="Hello", script=None):
        run = self.wait_for_run(self.submit(session, text, script))
        wait_until(lambda: not self.get_snapshot(session).state.prompt)
        return run

    def get_snapshot(self, session):
        return event_bus.request_blocking(commands.GetSnapshot(session.pk))

    def list_worker_sessions(self):
        return {status.session for status in event_bus.request_blocking(commands.ListWorkers())}

    def wait_for_approval(self, session):
        return wait_until(lambda: session.approvals.filter(state=Approval.State.PENDING).first())

    def decide(self, session, state, reason=""):
        approval = self.wait_for_approval(session)
        record_decision(approval, state, OWNER.label, reason)
        event_bus.send(commands.DeliverAnswer(session.pk, get_approval_card_key(approval)))

    async def _shut_down(self):
        await self.supervisor.shut_down()
        await self.loop.shutdown_default_executor()
        return [task for task in asyncio.all_tasks() if task is not asyncio.current_task()]
