"""The active and previous runtime, stored in state.json. Replacing that file switches runtimes."""

from pathlib import Path

from pydantic import BaseModel, ConfigDict, ValidationError

from runtime_manager.common.atomic_files import ensure_private_directory, write_atomically
from runtime_manager.common.config import get_config
from runtime_manager.common.exceptions import UnavailableError
from runtime_manager.pi.launch import Runtime


def get_runtime_path(*names: str) -> Path:
    return ensure_private_directory(get_config().runtime_dir).joinpath(*names)


class InstalledRuntime(BaseModel):
    model_config = ConfigDict(frozen=True)

    version: str
    folder: str
    toolchain: str

    def get_runtime(self, parent: str = "versions") -> Runtime:
        toolchain = get_runtime_path("toolchains", self.toolchain).resolve()
        node = get_config().node or toolchain / "bin/node"
        return Runtime(
            self.version, get_runtime_path(parent, self.folder).resolve(), toolchain, node
        )


class RuntimeState(BaseModel):
    model_config = ConfigDict(frozen=True)

    active: InstalledRuntime | None = None
    previous: InstalledRuntime | None = None
    uninstalled: bool = False
    """The operator removed the runtime, so a start must not install it again."""
    fallback: RuntimeState | None = None
    """The effective state until the check after a switch has passed."""


def read_state() -> RuntimeState:
    try:
        state = RuntimeState.model_validate_json(get_runtime_path("state.json").read_bytes())
    except FileNotFoundError, ValidationError:
        return RuntimeState()
    return state.fallback or state


def write_state(state: RuntimeState) -> None:
    write_atomically(get_runtime_path("state.json"), state.model_dump_json().encode())


def get_active_runtime() -> Runtime:
    if active := read_state().active:
        return active.get_runtime()
    raise UnavailableError(
        "runtime_not_installed",
        "Pi is not installed. Install it on the Runtime page, or run `pilothouse runtime install`.",
    )
