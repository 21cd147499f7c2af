"""Verification that a runtime has the behavior that the panel depends on."""

import asyncio
import os
from pathlib import Path

from runtime_manager.broker.providers import build_scripted_provider
from runtime_manager.broker.scripted_model import Conversation, Reply
from runtime_manager.common.exceptions import ApplicationError, UnavailableError
from runtime_manager.common.records import get_content_text, parse_record
from runtime_manager.pi.launch import Runtime
from runtime_manager.pi.probe import ProbeDeniedError, create_probe_directory, start_probe
from runtime_manager.runtime.model_catalogue import export_catalogue
from runtime_manager.runtime.toolchain import get_node_version

CHECK_TIMEOUT_SECONDS = 90


def _build_check_reply(conversation: Conversation) -> Reply:
    if len(conversation.prompts) > 1:
        return Reply(f"You began with: {conversation.prompts[0]}")
    if not conversation.results:
        return Reply(calls=(("write", {"path": "check.txt", "content": "written"}),))
    return Reply(f"The tool said: {conversation.results[0]}")


_PROVIDER = build_scripted_provider("check", _build_check_reply)


def check_runtime(
    runtime: Runtime, parent_directory: Path | None = None, resume: bool = True
) -> None:
    """Raise UnavailableError for the first failed check. `resume` starts Pi a second time."""
    try:
        get_node_version(runtime.node)
        _check_version(runtime)
        export_catalogue(runtime)
        with create_probe_directory(parent_directory) as directory:
            asyncio.run(
                asyncio.wait_for(_check_rpc(runtime, directory, resume), CHECK_TIMEOUT_SECONDS)
            )
    except TimeoutError:
        raise UnavailableError(
            "runtime_check_timeout",
            "Pi {version} failed its check. It did not finish within {seconds} seconds.",
            version=runtime.version,
            seconds=CHECK_TIMEOUT_SECONDS,
        ) from None
    except ApplicationError as error:
        raise UnavailableError(
            "runtime_check_failed",
            "Pi {version} failed its check. {cause}",
            version=runtime.version,
            cause=error,
        ) from None


def _check_version(runtime: Runtime) -> None:
    manifest = runtime.package_directory / "package.json"
    if not manifest.exists():
        raise UnavailableError("runtime_files_missing", "Its files are missing. Install it again.")
    actual_version = (parse_record(manifest.read_bytes()) or {}).get("version")
    if actual_version != runtime.version:
        raise UnavailableError(
            "runtime_version_mismatch",
            "Its files are those of version {version}.",
            version=actual_version,
        )


async def _check_rpc(runtime: Runtime, directory: Path, resume: bool) -> None:
    async with start_probe(runtime, [_PROVIDER], directory) as probe:
        await probe.agent.set_model(_PROVIDER, "scripted")
        reply = get_content_text((await probe.run_prompt("write a file"))[-1]["content"])
        updates = [record.get("assistantMessageEvent", {}) for record in probe.records]
        deltas = [update["delta"] for update in updates if update.get("type") == "text_delta"]
        if len(deltas) <= 1 or "".join(deltas) != reply:
            raise UnavailableError("reply_not_streamed", "It did not stream its reply.")
        if ProbeDeniedError().model_message not in reply:
            raise UnavailableError("denial_not_delivered", "A denial did not reach the model.")
        if await asyncio.to_thread(os.listdir, probe.project_directory):
            raise UnavailableError("denial_not_enforced", "A denied write left a file.")
    if resume:
        async with start_probe(runtime, [_PROVIDER], directory) as probe:
            await probe.agent.set_model(_PROVIDER, "scripted")
            reply = get_content_text((await probe.run_prompt("and now?"))[-1]["content"])
            if not reply.endswith("write a file"):
                raise UnavailableError("history_not_resumed", "It did not resume its history.")
