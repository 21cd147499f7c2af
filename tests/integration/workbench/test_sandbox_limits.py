"""Command resource limits, and panels whose sandbox is disabled or fails."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from tests.support.commands import run_tool_calls, write_file
from tests.support.model import build_bash_call
from tests.support.panel import Panel
from tests.support.runtime import find_toolchain_program
from tests.support.waiting import wait_until


@pytest.fixture(scope="module")
def limited_tab(tmp_path_factory, model):
    """A session with low limits, whose `bwrap` fails while a file named `broken` exists."""
    directory = tmp_path_factory.mktemp("limited")
    script = f"#!/bin/sh\n[ -e {directory}/broken ] && echo bwrap failure >&2 && exit 1\n"
    write_file(
        directory / "bin/bwrap", f'{script}exec {find_toolchain_program("bwrap")} "$@"\n', 0o755
    )
    limits = {"command_output_mb": 1, "command_processes": 30, "command_memory_mb": 200}
    limits |= {"sandbox_tmp_mb": 8, "sandbox_shm_mb": 4}
    panel = Panel(directory, PATH=f"{directory}/bin:{os.defpath}", **limits)
    try:
        panel.start_configured(model)
        yield panel.open_session(directory / "project", mode="auto")
    finally:
        panel.close()
    assert "Traceback" not in panel.log.read_text()


RUNAWAY_CASES = {
    "time": (build_bash_call("setsid sleep 987 & sleep 987", timeout=0.3), "more than 0.3 seconds"),
    "output": ("yes 987", "more than 1 MB"),
    "output in the background": ("(sleep 0.3; yes sleep 987) & echo begun", "begun"),
    "processes": ("for n in $(seq 60); do sleep 987 & done; wait", "more than 30 processes"),
    "killed subreaper": ("sleep 987 & kill -9 $PPID; wait", "its shell was killed"),
    "subreaper killed later": ("(sleep 0.3; kill -9 $PPID; sleep 987) & echo begun", "begun"),
    "suspended subreaper": (
        build_bash_call("kill -STOP $PPID; sleep 987", timeout=0.3),
        "0.3 seconds",
    ),
}


@pytest.mark.parametrize("name", RUNAWAY_CASES)
def test_runaway_command_is_terminated_and_the_next_command_works(limited_tab, model, name):
    command, expected = RUNAWAY_CASES[name]
    assert expected in run_tool_calls(model, limited_tab, command)
    wait_until(lambda: not limited_tab.panel.find_descendants("sleep 987"))
    assert run_tool_calls(model, limited_tab, "echo next").splitlines()[0] == "next"


def build_python_command(code):
    return f"{os.path.realpath(sys.executable)} -c 'import mmap, os, time; {code}'"


# Bounded at 400 MB, so that a broken limit cannot exhaust the machine's memory.
ALLOCATE_COMMAND = build_python_command(
    "[(bytes([1]) * 10**7, time.sleep(0.02)) for _ in range(40)]"
)


def test_memory_limit_kills_the_growing_command_and_not_a_larger_server(limited_tab, model):
    server = build_python_command(
        'data = bytes([1]) * 140 * 2**20; open("/tmp/ready", "w"); time.sleep(986)'
    )
    start_server = f"{server} & echo $! > /tmp/pid; until [ -e /tmp/ready ]; do sleep 0.05; done"
    result = run_tool_calls(model, limited_tab, start_server, f"{ALLOCATE_COMMAND}; echo survived")
    assert "memory limit of 200 MB" in result and "PILOTHOUSE_COMMAND_MEMORY_MB" in result
    assert "survived" not in result
    assert run_tool_calls(model, limited_tab, "kill $(cat /tmp/pid) && echo alive") == "alive\n"


def test_memory_kill_of_a_background_command_is_reported_with_the_next_result(limited_tab, model):
    result = run_tool_calls(
        model,
        limited_tab,
        f"(sleep 0.3; {ALLOCATE_COMMAND}) & echo $! > /tmp/pid",
        "while kill -0 $(cat /tmp/pid); do sleep 0.05; done; echo survived",
    )
    assert "survived" in result and "memory limit of 200 MB" in result


def test_reserved_addresses_and_shared_pages_do_not_exceed_the_memory_limit(limited_tab, model):
    command = build_python_command(
        "reserved = mmap.mmap(-1, 2**40, mmap.MAP_PRIVATE, 0); data = bytes([1]) * 100 * 2**20; "
        "os.fork(); os.fork(); time.sleep(0.5)"
    )
    assert run_tool_calls(model, limited_tab, f"{command} && echo survived") == "survived\n"


@pytest.mark.parametrize(("directory", "size_mb"), [("/tmp", 8), ("/dev/shm", 4), ("/dev", 0)])
def test_tmpfs_size_is_limited(limited_tab, model, directory, size_mb):
    path = f"{directory}/large"
    command = f"rm -f /tmp/pid; head -c 20M /dev/zero > {path}; du -m {path}; rm {path}"
    result = run_tool_calls(model, limited_tab, command)
    if size_mb:
        assert f"{size_mb}\t{path}" in result and f"{directory} to {size_mb} MB" in result
    else:
        assert "Read-only file system" in result


def test_oom_killer_prefers_commands_and_pi_has_a_limited_tmpfs(limited_tab, model):
    assert run_tool_calls(model, limited_tab, "cat /proc/self/oom_score_adj") == "1000\n"
    proc_directory = Path(f"/proc/{limited_tab.panel.find_workers()[0].pid}")
    assert (proc_directory / "oom_score_adj").read_text() == "500\n"
    assert shutil.disk_usage(proc_directory / "root/tmp").total == 8 * 2**20


def test_sandbox_failure_runs_no_command(limited_tab, model, request):
    directory = limited_tab.panel.directory
    request.addfinalizer(lambda: (directory / "broken").unlink(missing_ok=True))
    run_tool_calls(model, limited_tab, "kill -9 $PPID")  # The next command needs a new sandbox.
    (directory / "broken").touch()
    assert "bwrap failure" in run_tool_calls(model, limited_tab, "touch ran")
    limited_tab.post("close-worker")
    wait_until(lambda: not limited_tab.has_worker)
    prompt = model.add_script(build_bash_call("touch ran"))
    assert limited_tab.run(prompt).status == "failed"
    assert not model.get_requests(prompt) and not (directory / "project/ran").exists()
    (directory / "broken").unlink()
    assert run_tool_calls(model, limited_tab, "echo $HOME").strip() == "/sandbox/home"


def test_without_a_sandbox_every_command_needs_approval(start_panel, model, project):
    panel = start_panel(sandbox="off")
    tab = panel.open_session(project, mode="auto-edit")
    assert "There is no sandbox" in tab.text
    assert 'value="auto"' not in panel.get(tab.path).text
    assert "PILOTHOUSE_SANDBOX is off" in panel.run_cli("doctor", check=False).stdout
    tab.post("change", mode="auto")
    assert tab.session_row["mode"] == "auto-edit"
    panel.post(
        f"/projects/{tab.session_row['project_id']}/rules/", rule="allow command", pattern="echo"
    )
    assert panel.query("SELECT * FROM workbench_rule") == []
    assert "denied" in run_tool_calls(model, tab, "echo $HOME", decision="deny")
    assert run_tool_calls(model, tab, "echo $HOME", decision="allow").strip() == str(panel.home)
    assert [row["risk"] for row in tab.query_rows("approval")] == ["unconfined"] * 2
