"""The step of the tool pipeline that masks the project's secrets, wherever a tool has executed."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager
from functools import partial
from typing import cast

from runtime_manager.common.records import Json
from runtime_manager.common.redaction import mask_json_strings
from workbench.executors import run_in_database_thread
from workbench.models import Approval
from workbench.policy.secret_index import get_secret_index
from workbench.policy.secret_masker import SecretMasker
from workbench.runs.approvals import get_read_patterns
from workbench.workers.config import WorkerConfig


class OutputMasker:
    """Serves one run."""

    def __init__(self, config: WorkerConfig) -> None:
        self.index = get_secret_index(config.launch.project_directory)
        self._config = config
        self._is_first_refresh = True

    async def refresh_index(self) -> None:
        await asyncio.to_thread(self._refresh_index)

    def _refresh_index(self) -> None:
        poll_all, self._is_first_refresh = self._is_first_refresh, False
        self.index.refresh([path for path, _ in self._config.extra_directories], poll_all)

    async def run_with_masker[T](self, function: Callable[[SecretMasker], T]) -> T:
        """Call `function` in a thread, with a masker for the current files and read rules."""
        patterns = await run_in_database_thread(
            get_read_patterns, self._config.session_id, allows=True
        )

        def call_function() -> T:
            self._refresh_index()
            return function(self.index.get_masker(tuple(patterns)))

        return await asyncio.to_thread(call_function)

    async def mask_result(self, result: Json) -> Json:
        if not result:
            return result
        return cast(Json, await self.run_with_masker(lambda masker: masker.mask_json(result)))

    async def mask_mcp_secrets(self, tool_name: str, result: Json) -> Json:
        """Skips the relay's tools: a file that the model rewrites must not lose a value."""
        launch = self._config.launch
        if not launch.resources.secrets or any(tool.name == tool_name for tool in launch.tools):
            return result
        secrets = launch.resources.secrets
        return cast(Json, await asyncio.to_thread(mask_json_strings, result, secrets))

    async def mask_audit_record(self, approval: Approval) -> None:
        """Call it after the decision: rules and the user must see the model's exact text."""
        field_names = ["detail", "arguments"]
        if approval.kind == Approval.Kind.COMMAND:
            field_names = ["target"]
        fields = {name: getattr(approval, name) for name in field_names}
        if not (approval.pk and any(fields.values())):
            return

        def mask_fields() -> Json:
            return cast(Json, self.index.get_masker().mask_json(fields))

        if (masked_fields := await asyncio.to_thread(mask_fields)) != fields:
            rows = Approval.objects.filter(pk=approval.pk, session__isnull=False)
            await run_in_database_thread(rows.update, **masked_fields)

    @asynccontextmanager
    async def mask_live_output(
        self, show_output: Callable[[str], None]
    ) -> AsyncIterator[Callable[[str], None]]:
        """Yields a callback that passes the latest output, masked, to `show_output`."""
        pending_outputs: list[str] = []
        task: asyncio.Task[None] | None = None

        async def show_pending_outputs() -> None:
            while pending_outputs:
                mask = partial(
                    SecretMasker.mask_text, text=pending_outputs.pop(), is_incomplete=True
                )
                show_output(await self.run_with_masker(mask))

        def submit_output(output: str) -> None:
            nonlocal task
            pending_outputs[:] = [output]
            if not task or task.done():
                task = asyncio.create_task(show_pending_outputs())

        try:
            yield submit_output
            if task:
                task.cancel()  # The command's result replaces its live output.
        finally:
            if task:
                await asyncio.gather(task, return_exceptions=True)
