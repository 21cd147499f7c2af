"""Orphan cleanup: bubblewrap kills its sandbox on exit, except in its first milliseconds."""

import asyncio
import os
from concurrent.futures import ThreadPoolExecutor

import psutil
import pytest

from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.common.processes import ProcessRegistry
from tests.support.waiting import is_alive, wait_until
from workbench.shell.client import Shell, ShellLaunchConfig, build_host_command

ORPHAN_SCRIPT = "exec 3<&0; (while kill -0 $$; do sleep 0.01; done; exec %s <&3) & echo $! > pid"


@pytest.mark.parametrize("child", ['setsid "$@"', "sleep 60"], ids=["running", "stuck"])
def test_process_that_outlives_its_launcher_is_terminated(tmp_path, child):
    command = ["sh", "-c", ORPHAN_SCRIPT % child, "sh", *build_host_command()]
    launch_config = ShellLaunchConfig(command, tmp_path, os.environ)
    start_coroutine = asyncio.wait_for(
        Shell.start(launch_config, ProcessRegistry(tmp_path / "registry"), lambda _: None), 50
    )
    # Playwright may have a loop running in this thread.
    with (
        ThreadPoolExecutor(1) as executor,
        pytest.raises(ApplicationError, match="its shell did not start"),
    ):
        executor.submit(asyncio.run, start_coroutine).result()
    pid = int((tmp_path / "pid").read_text())
    wait_until(
        lambda: (
            not any(is_alive(process) for process in psutil.process_iter() if process.pid == pid)
        )
    )
