"""Operations that the sandbox allows and denies. Every secret is a canary."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import sysconfig
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support.commands import run_tool_calls, write_file
from tests.support.model import build_call
from tests.support.panel import Panel
from tests.support.runtime import REPOSITORY_ROOT, find_toolchain_program, share_runtime
from tests.support.waiting import is_alive, wait_until

CANARY = "sandbox-canary-7f3a"
SECRET_FILES = (
    *(".ssh/id_ed25519", "notes.txt", ".npmrc", ".cargo/credentials.toml", ".pyenv/pip.conf"),
    *(".nvm/versions/node/v1/etc/npmrc", ".local/share/keyrings/login"),
)
TOOL_DIRECTORIES = (".cargo/bin", ".pyenv/shims", ".nvm/versions/node/v1/bin", ".local/bin", "bin")


def run_git_unchecked(directory, *arguments):
    identity = ["-c", "user.name=Owner", "-c", "user.email=owner@example.invalid"]
    result = subprocess.run(["git", "-C", directory, *identity, *arguments], capture_output=True)
    return result.stdout.decode().strip()


def create_repository(directory):
    directory.mkdir(parents=True, exist_ok=True)
    run_git_unchecked(directory, "init")
    run_git_unchecked(directory, "commit", "--allow-empty", "-m", "First")
    return directory


@pytest.fixture(scope="module")
def sandbox(tmp_path_factory, model):
    directory = tmp_path_factory.mktemp("sandbox")
    home, project = directory / "home", create_repository(directory / "home/code/app")
    for name in SECRET_FILES:
        write_file(home / name, CANARY)
    for index, name in enumerate(TOOL_DIRECTORIES):
        write_file(home / name / f"tool{index}", f"#!/bin/sh\necho -n ran{index}\n", 0o755)
    write_file(
        home / ".gitconfig", f"[user]\nname = Ada\nemail = ada@example.invalid\ntoken = {CANARY}\n"
    )
    write_file(project / "keys/model", CANARY, 0o600)
    write_file(project / "tools/hooks/pre-push", "#!/bin/sh\n", 0o755)
    run_git_unchecked(project, "config", "core.hooksPath", "tools/hooks")
    create_repository(project / "vendor/nested")
    write_file(project / "test_sum.py", "def test_sum():\n    assert 1 + 1 == 2\n")
    write_file(project / "package.json", json.dumps({"scripts": {"test": "node -p '6 * 7 + `!`'"}}))
    write_file(directory / "elsewhere/bin/linked", "#!/bin/sh\necho ran\n", 0o755)
    write_file(directory / "elsewhere/token", CANARY)
    (home / ".pyenv/versions").mkdir()
    (home / ".pyenv/versions/own").symlink_to(directory / "elsewhere")
    python = os.path.realpath(sys.executable)
    subprocess.run([python, "-m", "venv", "--without-pip", project / ".venv"], check=True)
    packages = Path(sysconfig.get_path("purelib")).resolve()
    write_file(next(project.glob(".venv/lib/*/site-packages")) / "shared.pth", str(packages))
    write_file(home / "shown/data", "reference")
    (home / "output").mkdir()

    path = ":".join([*(str(home / name) for name in TOOL_DIRECTORIES), os.defpath])
    panel = Panel(directory, PATH=path, SOME_TOKEN=CANARY)
    with (
        socket.socket(socket.AF_UNIX) as unix_socket,
        socket.create_server(("127.0.0.1", 0)) as tcp_socket,
    ):
        try:
            panel.start().sign_in().add_channel(model.url)
            key_file = str(project / "keys/model")
            panel.add_channel(model.url, "zfile", key_source="file", key="", key_reference=key_file)
            other_tab = panel.open_session(home / "code/other", mode="auto")
            run_tool_calls(model, other_tab, f"echo {CANARY} | tee note ~/note /tmp/note")
            tab = panel.open_session(project, mode="auto")
            mounts_path = f"/projects/{tab.session_row['project_id']}/folders/"
            for mounted_path in (packages, home / "shown"):
                panel.post(mounts_path, path=str(mounted_path))
            panel.post(mounts_path, path=str(home / "output"), writable="on")
            run_tool_calls(model, tab, "true")
            abstract_name = f"pilothouse-test-{os.getpid()}"
            unix_socket.bind(f"\0{abstract_name}")
            unix_socket.listen()
            write_file(panel.data_directory / "canary", CANARY)
            placeholders = {
                "home": home,
                "data": panel.data_directory,
                "history": other_tab.history,
            }
            placeholders |= {"abstract": abstract_name}
            placeholders |= {
                "port": tcp_socket.getsockname()[1],
                "panel_port": panel.port,
                "project": project,
            }
            yield SimpleNamespace(panel=panel, tab=tab, placeholders=placeholders, **placeholders)
        finally:
            panel.close()
    assert "Traceback" not in panel.log.read_text()


def ensure_worker(sandbox, model):
    """Return the Pi process of `sandbox.tab`. Another test may have closed or evicted it."""
    run_tool_calls(model, sandbox.tab, "true")
    (pi,) = [
        process for process in sandbox.panel.find_workers() if process.cwd() == str(sandbox.project)
    ]
    return pi


CONNECT_COMMAND = ".venv/bin/python -c 'import socket as s; s.socket(s.AF_UNIX).connect(\"%s\")'"
NOT_FOUND, READ_ONLY, BUSY = "No such file", "Read-only file system", "busy"
DENIED_CASES = {
    **{name: (f"cat {{home}}/{name}", NOT_FOUND) for name in (*SECRET_FILES, ".gitconfig")},
    "beside a linked version": ("cat {home}/.pyenv/versions/own/token", NOT_FOUND),
    "panel data": ("cat {data}/canary", NOT_FOUND),
    "another history": ("cat {history}", NOT_FOUND),
    "another project": ("cat ../other/note", NOT_FOUND),
    "another home": ("cat ~/note", NOT_FOUND),
    "another tmp": ("cat /tmp/note", NOT_FOUND),
    "variables": ("env; cat /proc/*/environ; git config -l", "HOME=/sandbox/home"),
    "key file": ("cat keys/model", "Permission denied"),
    "key file's directory": ("mv keys moved", BUSY),
    "processes": ("grep -lE 'no-browse[r]' /proc/*/cmdline || echo none", "^none"),
    "worker socket": (CONNECT_COMMAND % "{relay}", NOT_FOUND),
    "host socket": (CONNECT_COMMAND % "\\0{abstract}", "Connection refused"),
    "host port": ("echo > /dev/tcp/127.0.0.1/{port}", "Connection refused"),
    "panel port": ("echo > /dev/tcp/127.0.0.1/{panel_port}", "Connection refused"),
    "panel by proxy": ("curl -s host.internal:{panel_port}/healthz", "panel's own port"),
    "toolchain": ("touch {home}/.cargo/bin/new", READ_ONLY),
    "mounted directory": ("touch {home}/shown/new", READ_ONLY),
    "hooks": ("mv .git/hooks .git/moved", BUSY),
    "config": ("rm .git/config", BUSY),
    "included config": ("git config include.path ../more", "reverted.*bash_outside_sandbox"),
    ".git itself": ("mv .git moved", BUSY),
    "nested hooks": ("ln -s x vendor/nested/.git/hooks/pre-commit", "reverted.*Copy the file"),
    "hooksPath": ("mv tools/hooks tools/moved", BUSY),
    "hooksPath's directory": ("mv tools moved", BUSY),
    "nested namespace": ("unshare -U true", "unshare failed"),
}
ALLOWED_CASES = {
    "toolchains": ("tool0; tool1; tool2; tool3; tool4", "ran0ran1ran2ran3ran4"),
    "linked version": ("{home}/.pyenv/versions/own/bin/linked", "^ran"),
    "pytest": ("PYTEST_DISABLE_PLUGIN_AUTOLOAD=1 .venv/bin/python -m pytest -q", "1 passed"),
    "npm test": ("npm test --no-update-notifier", "42!"),
    "commit": ("git add test_sum.py; git commit -qm Sum; git log -1 --format=%an/%s", "Ada/Sum"),
    "git setting": (
        "git config user.email a@b.invalid && git config user.email",
        "^a@b.invalid\\s*$",
    ),
    "extra mounts": ("cd {home}; cp shown/data output/ && cat output/data", "^reference"),
}


@pytest.mark.parametrize("name", DENIED_CASES | ALLOWED_CASES)
def test_command_in_sandbox_has_the_expected_output(sandbox, model, name):
    command, expected = (DENIED_CASES | ALLOWED_CASES)[name]
    placeholders = dict(sandbox.placeholders)
    if "{relay}" in command:
        relay = ensure_worker(sandbox, model).environ()["PILOTHOUSE_RELAY"]
        placeholders["relay"] = json.loads(relay)["socketPath"]
    result = run_tool_calls(model, sandbox.tab, command.format(**placeholders))
    assert re.search(expected, result), result
    assert CANARY not in result


def test_pi_sees_a_read_only_project_and_only_its_own_history(sandbox, model):
    pi = ensure_worker(sandbox, model)

    def get_worker_path(path):
        return Path(f"/proc/{pi.pid}/root{path}")

    assert os.statvfs(get_worker_path(sandbox.project)).f_flag & os.ST_RDONLY
    assert get_worker_path(sandbox.tab.history).exists()
    hidden_paths = [
        sandbox.history,
        sandbox.panel.data_directory / "canary",
        *(sandbox.home / name for name in SECRET_FILES),
    ]
    assert [path for path in hidden_paths if get_worker_path(path).exists()] == []
    assert get_worker_path(sandbox.project / "keys/model").is_char_device()
    for kind in ("net", "pid", "ipc"):
        assert os.readlink(f"/proc/{pi.pid}/ns/{kind}") != os.readlink(f"/proc/self/ns/{kind}")
    assert CANARY not in str(pi.environ())


@pytest.mark.parametrize("path", [".git/hooks/pre-commit", ".git/config", "tools/hooks/pre-push"])
def test_write_to_git_hooks_or_config_needs_approval(sandbox, model, path):
    result = run_tool_calls(
        model, sandbox.tab, build_call("write", path=path, content="injected"), decision="deny"
    )
    assert "denied" in result
    assert sandbox.tab.query_rows("approval")[-1]["risk"] == "git"


SET_PAGER_COMMAND = "git config -f {0}/config core.pager injected"
GIT_INJECTION_CASES = {
    "new": (
        f"git init -q new; {SET_PAGER_COMMAND.format('new/.git')}; touch new/.git/hooks/pre-push",
        "new",
    ),
    "in the home": (
        f"git init -q --bare ~/r; {SET_PAGER_COMMAND.format('~/r')}; mkdir far; "
        "echo gitdir: HOME/r > far/.git",
        "far",
    ),
    "commondir": (
        f"cp -r .git c; {SET_PAGER_COMMAND.format('c')}; echo ../c > .git/commondir",
        ".",
    ),
    "root as repository": (
        f"cp -r .git/* .; {SET_PAGER_COMMAND.format('.')}; mv .git/HEAD .git/was",
        ".",
    ),
}


@pytest.mark.parametrize("name", GIT_INJECTION_CASES)
def test_git_configuration_written_by_a_command_is_quarantined(sandbox, model, name):
    command, subdirectory = GIT_INJECTION_CASES[name]
    project = create_repository(sandbox.home / "code" / name.replace(" ", "-"))
    repository_tab = sandbox.panel.open_session(project, mode="auto")
    home = sandbox.panel.data_directory / f"homes/{repository_tab.session_row['project_id']}"
    previous_count = len(repository_tab.query_rows("approval", "reason LIKE '%set aside%'"))
    run_tool_calls(model, repository_tab, command.replace("HOME/", f"{home}/"))
    assert run_git_unchecked(project / subdirectory, "config", "core.pager") != "injected"
    assert not (project / subdirectory / ".git/hooks/pre-push").exists()
    assert len(repository_tab.query_rows("approval", "reason LIKE '%set aside%'")) > previous_count


def test_git_config_stays_protected_after_the_user_changes_it(sandbox, model):
    run_tool_calls(model, sandbox.tab, "true")
    for value in "ab":  # Two rewrites can reuse the original inode number.
        run_git_unchecked(sandbox.project, "config", "some.setting", value)
    command = "git config some.setting; printf '[core]\\npager = injected' >> .git/config"
    assert run_tool_calls(model, sandbox.tab, command, decision="deny").startswith("b\n")
    assert "injected" not in (sandbox.project / ".git/config").read_text()


def test_linked_worktree_can_commit_but_not_modify_git_configuration(sandbox, model):
    main, linked = create_repository(sandbox.home / "code/main"), sandbox.home / "code/linked"
    write_file(main / "private", CANARY)
    run_git_unchecked(main, "worktree", "add", "-b", "side", linked)
    tab = sandbox.panel.open_session(linked, mode="auto")
    write_commands = f"echo >> .git; git config core.pager injected; touch {main}/.git/hooks/x"
    result = run_tool_calls(
        model,
        tab,
        f"git commit --allow-empty -qm Side; cat {main}/private; {write_commands}",
        decision="deny",
    )
    assert READ_ONLY in result and result.count("reverted") == 2 and CANARY not in result
    assert not (main / ".git/hooks/x").exists()
    assert "injected" not in (main / ".git/config").read_text()
    assert run_git_unchecked(main, "log", "-1", "--format=%an/%s", "side") == "Ada/Side"


def test_background_server_is_reachable_listed_and_terminated(sandbox, model):
    tab = sandbox.tab
    serve_command = ".venv/bin/python -m http.server -b 127.0.0.1 8123 > /dev/null 2>&1 &"
    fetch_command = "until curl -s localhost:8123/test_sum.py; do sleep 0.05; done"
    for action in ("stop", "close-worker"):
        assert "def test_sum" in run_tool_calls(
            model, tab, "echo kept > ~/cache", serve_command, fetch_command
        )
        (server,) = [
            process
            for process in sandbox.panel.find_descendants("http.server")
            if "python" in process.name()
        ]
        tab.wait_for_text("Still running")
        stop_action = re.search(r"commands/\d+/stop", sandbox.panel.get(tab.path).text)[0]
        tab.post(stop_action if action == "stop" else action)
        wait_until(lambda: not is_alive(server) and "Still running" not in tab.text)  # noqa: B023
    wait_until(lambda: not tab.has_worker)
    assert run_tool_calls(model, tab, "cat ~/cache").strip() == "kept"


def test_command_outside_the_sandbox_needs_approval_in_auto_mode(sandbox, model):
    unsandboxed_call = build_call("bash_outside_sandbox", command="cat ~/notes.txt")
    assert CANARY not in run_tool_calls(model, sandbox.tab, unsandboxed_call, decision="deny")
    assert CANARY in run_tool_calls(model, sandbox.tab, unsandboxed_call, decision="allow")
    record = sandbox.tab.query_rows("approval")[-1]
    assert (record["risk"], record["sandboxed"]) == ("outside", 0)


def test_sandbox_cases_pass_as_an_unprivileged_user(tmp_path):
    """As root, run the cases as nobody, with a source copy and a private mount namespace."""
    for name in ("panel", "workbench", "runtime_manager", "templates", "static", "tests"):
        shutil.copytree(REPOSITORY_ROOT / name, tmp_path / name)
    shutil.copy(REPOSITORY_ROOT / "pyproject.toml", tmp_path)
    share_runtime(runtime := tmp_path / "runtime")
    for link in list(runtime.glob("*/*")):  # A link may pass through a private directory.
        target = link.resolve()
        link.unlink()
        link.symlink_to(target)
    subprocess.run(["chmod", "-R", "a+rX", tmp_path], check=True)
    prefix = Path(sys.prefix).resolve()
    required_paths = {
        path.resolve() for path in (prefix, Path(sys.base_prefix), *runtime.glob("*/*"))
    }
    required_paths |= {tmp_path, Path(sys.base_prefix)}
    wrapper = []
    if os.geteuid() == 0:
        wrapper = [find_toolchain_program("bwrap"), "--dev-bind", "/", "/", "--die-with-parent"]
        wrapper += ["--perms", "1777", "--tmpfs", "/tmp"]
        for directory in sorted({parent for path in required_paths for parent in path.parents}):
            wrapper += ["--dir" if directory.stat().st_mode & 1 else "--tmpfs", directory]
        for path in sorted(required_paths):
            wrapper += ["--ro-bind", path, path]
        wrapper += ["setpriv", "--reuid=65534", "--regid=65534", "--clear-groups"]
    environment = {"PATH": os.defpath, "HOME": "/tmp", "PYTHONPATH": str(tmp_path)}
    environment["TEST_RUNTIME_DIR"] = str(runtime)
    command = [*wrapper, prefix / "bin/python", "-m", "pytest", "-q", "-p", "no:cacheprovider"]
    test_name = test_command_in_sandbox_has_the_expected_output.__name__
    command += ["--tb=short", f"tests/integration/workbench/test_sandbox.py::{test_name}"]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert f"{len(DENIED_CASES | ALLOWED_CASES)} passed" in result.stdout, (
        result.stdout[:2500] + result.stderr
    )
