"""The real installer, with Pi 1.12.0 active and 1.11.0 as the previous version."""

import json
import shlex
import signal
import subprocess

import psutil
import pytest
from aiohttp import web

from tests.support.model import Server, build_call
from tests.support.runtime import PILOTHOUSE_COMMAND, find_toolchain_program
from tests.support.waiting import is_alive


def get_runtime_status(panel):
    return json.loads(panel.run_cli("runtime", "status", "--json").stdout)


def list_runtime_entries(directory):
    names = (path.relative_to(directory) for path in [*directory.glob("*"), *directory.glob("*/*")])
    return {str(name) for name in names if name.suffix not in (".lock", ".json", ".log")} - {
        "processes"
    }


def run_installer_until(panel, step):
    installer = subprocess.Popen(
        [*PILOTHOUSE_COMMAND, "runtime", "install"],
        env=panel.env,
        stdout=subprocess.PIPE,
        text=True,
    )
    assert any(line.startswith(step) for line in installer.stdout)
    return installer


@pytest.mark.parametrize(
    "step", ["Downloading Pi", "Checking it in staging", "Switching", "Checking it in place"]
)
def test_killed_installer_leaves_a_working_runtime_and_no_temporary_files(create_panel, step):
    panel = create_panel()
    initial_entries = list_runtime_entries(panel.data_directory / "runtime")
    installer = run_installer_until(panel, step)
    children = psutil.Process(installer.pid).children(recursive=True)
    installer.kill()
    installer.wait()

    assert "interrupted" in get_runtime_status(panel)["job"]["error"]
    # Each rollback checks the runtime that it switches to.
    assert "1.11.0" in panel.run_cli("runtime", "rollback").stdout
    assert "1.12.0" in panel.run_cli("runtime", "rollback").stdout
    assert list_runtime_entries(panel.data_directory / "runtime") == initial_entries
    assert not any(map(is_alive, children))


def test_next_job_cleans_up_a_killed_toolchain_install(create_panel):
    panel = create_panel(runtime=False)
    installer = run_installer_until(panel, "Downloading Node")
    installer.kill()
    installer.wait()
    assert "no previous version" in panel.run_cli("runtime", "rollback", check=False).stderr
    assert list_runtime_entries(panel.data_directory / "runtime") == set()


def test_jobs_are_mutually_exclusive_and_a_cancelled_job_changes_nothing(create_panel):
    panel = create_panel()
    initial_entries = list_runtime_entries(panel.data_directory / "runtime")
    installer = run_installer_until(panel, "Downloading Pi")
    installer.send_signal(signal.SIGSTOP)
    stderr_text = panel.run_cli("runtime", "uninstall", check=False).stderr
    installer.terminate()
    installer.send_signal(signal.SIGCONT)
    installer.wait()
    assert "Installing Pi 1.12.0 is under way" in stderr_text
    assert get_runtime_status(panel)["job"]["state"] == "cancelled"
    assert list_runtime_entries(panel.data_directory / "runtime") == initial_entries


def test_full_disk_leaves_a_working_runtime(create_panel, tmp_path):
    (small_directory := tmp_path / "small").mkdir()
    panel, pilothouse = create_panel(runtime_dir=small_directory), shlex.join(PILOTHOUSE_COMMAND)
    script = f"""cp -a {panel.data_directory}/runtime/. {small_directory}
        {pilothouse} runtime install; {pilothouse} runtime rollback; du -sk {small_directory}"""
    mount = ["--dev-bind", "/", "/", "--size", "8000000", "--tmpfs", small_directory]
    result = subprocess.run(
        [find_toolchain_program("bwrap"), *mount, "bash", "-c", script],
        env=panel.env,
        capture_output=True,
        text=True,
    )
    assert "free space" in result.stderr
    assert "Pi 1.11.0 is active" in result.stdout
    assert int(result.stdout.split()[-2]) < 200


def test_only_validated_versions_install(create_panel):
    result = create_panel().run_cli("runtime", "install", "1.13.0", check=False)
    assert (result.returncode, result.stderr.count("\n")) == (1, 1)
    assert "Choose 1.12.0 or 1.11.0" in result.stderr


def test_outdated_custom_node_is_rejected_with_its_path(create_panel, tmp_path):
    (node := tmp_path / "node").write_text("#!/bin/sh\necho v20.11.1\n")
    node.chmod(0o755)
    panel = create_panel(node=node)
    assert f"{node} is Node 20.11.1" in panel.run_cli("runtime", "install", check=False).stderr
    doctor = panel.run_cli("doctor", "--json", check=False)
    problems = [
        finding
        for finding in json.loads(doctor.stdout)["findings"]
        if finding["level"] == "problem"
    ]
    assert [(finding["subject"], "PILOTHOUSE_NODE" in finding["text"]) for finding in problems] == [
        ("Runtime", True)
    ]
    assert doctor.returncode == 1


def test_doctor_passes_a_valid_installation_and_suggests_the_next_step(create_panel):
    report = create_panel().run_cli("doctor").stdout
    assert "Pi 1.12.0 on Node 26" in report
    assert "pilothouse channel add" in report


def test_check_upstream_queries_the_configured_registry_and_installs_nothing(create_panel):
    async def serve_registry(request):
        release = {"name": "@earendil-works/pi-coding-agent", "version": "1.13.0"}
        versions = {"dist-tags": {"latest": "1.13.0"}, "versions": {"1.13.0": release}}
        return web.json_response({"name": release["name"], **versions})

    server = Server(serve_registry)
    panel = create_panel(npm_registry=server.origin)
    output = panel.run_cli("runtime", "check-upstream").stdout
    server.close()
    assert "1.13.0 is out, and is not validated" in output
    assert get_runtime_status(panel)["active"] == "1.12.0"


def test_active_run_blocks_rollback_and_sessions_work_across_versions(start_panel, model, project):
    panel = start_panel()
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_call("write", path="x", content="x"), prompt="Paint the hull"))
    tab.wait_for_approval()
    assert "“Paint the hull”" in panel.run_cli("runtime", "rollback", check=False).stderr
    tab.wait_until_idle("allow")

    for version in ("1.11.0", "1.12.0"):
        panel.run_cli("runtime", "rollback")
        tab.run(prompt := model.add_script(build_call("read", path="x")))
        assert f"Pi {version}" in panel.get("/workers/").text
        assert "Paint the hull" in str(model.get_requests(prompt)[0]["messages"])
        assert model.get_tool_results(prompt) == ["x"]
