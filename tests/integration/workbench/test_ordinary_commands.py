"""Everyday jobs give the same result in the sandbox as outside it. Every secret is a canary."""

import base64
import io
import json
import os
import ssl
import subprocess
import tarfile
import threading
import zipfile
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from tests.integration.changes.test_undo import get_last_checkpoint_id, get_undo_form
from tests.integration.workbench.test_sandbox import create_repository, run_git_unchecked
from tests.support.commands import run_tool_calls, write_file
from tests.support.model import build_bash_call
from tests.support.panel import Panel
from workbench.sandbox.toolchains import get_toolchain_variables, get_user_search_path

CANARY = "mirror-canary-41c9"
BASIC_AUTHORIZATION = "Basic " + base64.b64encode(f"ada:{CANARY}".encode()).decode()
JAVA_OPTIONS = "-XX:TieredStopAtLevel=1 -Xshare:auto"
SOURCE_FILES = {
    "test_sum.py": "import sqlite3, ssl, tempfile, unittest\n"
    "class Sum(unittest.TestCase):\n"
    "    def test_sum(self): tempfile.TemporaryFile(dir='/var/tmp').close(); print(6 * 7)\n",
    "package.json": json.dumps({"name": "app", "scripts": {"test": "node -p '6 * 7'"}}),
    "Cargo.toml": '[package]\nname = "app"\nversion = "0.1.0"\nedition = "2021"\n',
    "src/main.rs": 'fn main() { println!("{}", 6 * 7); }\n',
    "main.c": '#include <stdio.h>\nint main(void) { printf("%d\\n", 6 * 7); }\n',
    "Main.java": "public class Main { public static void main(String[] a) throws Exception {"
    ' var home = new java.io.File(System.getProperty("user.home"));'
    " System.out.println(home.canWrite() ? 42 : 0); } }\n",
    "Fetch.java": "import java.net.*; import java.net.http.*;"
    " public class Fetch { public static void main(String[] a) throws Exception {"
    " System.out.println(HttpClient.newHttpClient().send(HttpRequest.newBuilder(URI.create(a[0]))"
    ".build(), HttpResponse.BodyHandlers.ofString()).body()); } }\n",
    "page.html": "<script>document.write(6 * 7)</script>",
}
# Each job's command, and text that its output must contain.
JOBS = {
    "Python": (
        "python3 -m venv --without-pip env && env/bin/python -m unittest 2> /dev/null",
        "42",
    ),
    "Node": ("npm test --silent --no-update-notifier", "42"),
    "Rust": ("cargo run --quiet --offline", "42"),
    "Java": (f"java {JAVA_OPTIONS} Main.java", "42"),
    "Maven": (
        "mvn --batch-mode -v 2> /dev/null | grep -oE '(Apache Maven|Java version).*'",
        "Apache Maven",
    ),
    "C": ("make -s main && ./main", "42"),
    "Chromium": (
        "chromium --headless --no-sandbox --disable-gpu --disable-background-networking "
        "--no-proxy-server --host-resolver-rules='MAP * ~NOTFOUND' --user-data-dir=profile "
        "--dump-dom page.html 2> /dev/null",
        "<body>42",
    ),
    "Git": (
        "git remote add origin https://example.invalid/app.git && "
        "git update-ref refs/remotes/origin/main HEAD && git checkout -qb x origin/main && "
        "git branch -m y && git branch -t z origin/main && git branch -qD z && "
        "git config user.name Ada && git config user.email ada@example.invalid && "
        "git add main.c && git stash -q && git stash pop -q && git config --local -l | sort",
        "branch.y.remote=origin",
    ),
}


def build_packages():
    wheel, tarball = io.BytesIO(), io.BytesIO()
    with zipfile.ZipFile(wheel, "w") as archive:
        metadata = "Metadata-Version: 2.1\nName: demo\nVersion: 1.0\n"
        archive.writestr("demo-1.0.dist-info/METADATA", metadata)
        archive.writestr("demo-1.0.dist-info/WHEEL", "Wheel-Version: 1.0\n")
    with tarfile.open(fileobj=tarball, mode="w:gz") as archive:
        content = b'{"name": "demo", "version": "1.0.0"}'
        (member := tarfile.TarInfo("package/package.json")).size = len(content)
        archive.addfile(member, io.BytesIO(content))
    return wheel.getvalue(), tarball.getvalue()


def start_mirror(directory):
    """An HTTPS server that requires credentials, and records its requests."""
    wheel, tarball = build_packages()

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            authorization = self.headers["Authorization"]
            server.requests.append((self.command, self.path, authorization))
            origin = f"https://{self.headers['Host']}"
            version = {"name": "demo", "version": "1.0.0"}
            version |= {"dist": {"tarball": f"{origin}/npm/demo.tgz"}}
            body = {
                "/pypi/simple/demo/": b'<a href="/pypi/files/demo-1.0-py3-none-any.whl">demo</a>',
                "/pypi/files/demo-1.0-py3-none-any.whl": wheel,
                "/npm/demo": json.dumps({"name": "demo", "versions": {"1.0.0": version}}).encode(),
                "/npm/demo.tgz": tarball,
                "/cargo/index/config.json": json.dumps({"dl": f"{origin}/cargo/dl"}).encode(),
                "/cargo/index/de/mo/demo": json.dumps(
                    {"name": "demo", "vers": "1.0.0", "deps": [], "cksum": "0" * 64, "features": {}}
                ).encode(),
                "/maven/file": b"artifact",
            }.get(self.path)
            is_authorized = authorization in (BASIC_AUTHORIZATION, f"Bearer {CANARY}", CANARY)
            body = body if is_authorized else None
            self.send_response(200 if body else 404 if is_authorized else 401)
            self.send_header("Content-Type", "text/html")
            self.send_header("Content-Length", str(len(body or b"")))
            self.end_headers()
            self.wfile.write(body or b"")

        def do_PUT(self):
            self.do_GET()

        def log_message(self, *arguments):
            pass

    key, certificate = directory / "mirror.key", directory / "mirror.pem"
    command = ["openssl", "req", "-x509", "-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256"]
    command += ["-nodes", "-subj", "/CN=localhost", "-addext", "subjectAltName=DNS:localhost"]
    subprocess.run([*command, "-keyout", key, "-out", certificate], check=True, capture_output=True)
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(certificate, key)
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.socket, server.requests = context.wrap_socket(server.socket, server_side=True), []
    threading.Thread(target=server.serve_forever, daemon=True).start()
    return server


def create_project(directory):
    for name, text in SOURCE_FILES.items():
        write_file(directory / name, text)
    return create_repository(directory)


@pytest.fixture(scope="module")
def machine(tmp_path_factory, model):
    directory = tmp_path_factory.mktemp("ordinary")
    mirror, home = start_mirror(directory), directory / "home"
    address = f"localhost:{mirror.server_port}"
    write_file(
        home / ".config/pip/pip.conf",
        f"[global]\nindex-url = https://ada:{CANARY}@{address}/pypi/simple\n"
        "extra-index-url = https://extra.invalid/simple\n",
    )
    write_file(
        home / ".npmrc", f"registry=https://{address}/npm/\n//{address}/npm/:_authToken={CANARY}\n"
    )
    write_file(
        home / ".cargo/config.toml",
        f'[registries.own]\nindex = "sparse+https://{address}/cargo/index/"\ntoken = "{CANARY}"\n'
        '[source.crates-io]\nreplace-with = "own"\n',
    )
    write_file(
        home / ".m2/settings.xml",
        f"<settings><mirrors><mirror><id>own</id><mirrorOf>*</mirrorOf><url>https://{address}/maven"
        "</url></mirror></mirrors><servers><server><id>own</id><username>ada</username>"
        f"<password>{CANARY}</password></server></servers></settings>",
    )
    variables = get_toolchain_variables() | {"PATH": os.pathsep.join(get_user_search_path())}
    panel = Panel(directory, extra_ca=str(directory / "mirror.pem"), **variables)
    try:
        panel.start_configured(model)
        project = create_project(home / "app")
        yield SimpleNamespace(
            panel=panel,
            project=project,
            tab=panel.open_session(project, mode="auto"),
            mirror=mirror,
            mirror_url=f"https://host.internal:{mirror.server_port}",
            variables=variables,
        )
    finally:
        panel.close()
        mirror.shutdown()
        mirror.server_close()
    assert "Traceback" not in panel.log.read_text()


@pytest.mark.parametrize("name", JOBS)
def test_job_has_the_same_output_as_outside_the_sandbox(machine, model, tmp_path, name):
    command, expected_text = JOBS[name]
    outside = subprocess.run(
        ["bash", "-c", command],
        cwd=(outside_project := create_project(tmp_path / "app")),
        env=machine.variables | {"HOME": str(tmp_path)},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )
    assert outside.returncode == 0 and expected_text in outside.stdout, outside.stdout
    assert run_tool_calls(model, machine.tab, command).strip() == outside.stdout.strip()
    if name == "Git":
        settings = (
            sorted(run_git_unchecked(project, "config", "--local", "-l").splitlines())
            for project in (machine.project, outside_project)
        )
        assert next(settings) == next(settings)


def open_repository(machine, name):
    project = create_repository(machine.panel.home / name)
    return project, machine.panel.open_session(project, mode="auto")


def test_hook_is_installed_only_once_approved_and_can_be_undone(machine, model):
    project, tab = open_repository(machine, "hook")
    hook, config = project / ".git/hooks/pre-commit", project / ".git/config"
    install = f"printf '#!/bin/sh\\necho checked\\n' > {hook}; chmod +x {hook}"
    result = run_tool_calls(model, tab, install, decision="deny")
    assert "was reverted" in result and "exited with code 1" in result
    assert "No such file" in run_tool_calls(model, tab, f"cat {hook}") and not hook.exists()

    original_config = config.read_text()
    tab.send(model.add_script(build_bash_call(f"{install}; git config pull.rebase true")))
    card = tab.wait_for_approval()
    assert (card["target"], card["risk"]) == (".git/hooks/pre-commit", "git")
    assert "+echo checked" in card["detail"] and not hook.exists()
    tab.wait_until_idle("allow")
    assert (
        os.access(hook, os.X_OK) and run_git_unchecked(project, "config", "pull.rebase") == "true"
    )

    tab.post("undo", **get_undo_form(tab, turn=get_last_checkpoint_id(tab)))
    assert not hook.exists() and config.read_text() == original_config
    assert "No such file" in run_tool_calls(model, tab, f"cat {hook}")


def test_hooks_path_is_shown_with_its_hooks_and_protected_afterwards(machine, model):
    project, tab = open_repository(machine, "husky")
    write_file(project / ".husky/pre-commit", "echo checked\n")
    # The steps of `husky`, which every `npm install` repeats.
    install = (
        "git config core.hooksPath .husky/_ && mkdir -p .husky/_ && "
        "echo 'sh .husky/pre-commit' > .husky/_/pre-commit && chmod +x .husky/_/pre-commit"
    )
    run_tool_calls(model, tab, install, decision="allow")
    (card,) = tab.query_rows("approval", "risk = 'git'")
    assert "+core.hookspath = .husky/_" in card["detail"] and "+echo checked" in card["detail"]
    assert run_git_unchecked(project, "config", "core.hooksPath") == ".husky/_"
    commit = "git -c user.name=Ada -c user.email=ada@example.invalid commit --allow-empty -qm Next"
    assert run_tool_calls(model, tab, f"{install} && {commit}").strip() == "checked"
    run_tool_calls(model, tab, "echo changed > .husky/pre-commit", decision="deny")
    assert (project / ".husky/pre-commit").read_text() == "echo checked\n"


def test_saved_setting_keeps_servers_running_and_the_real_config_covered(machine, model):
    project, tab = open_repository(machine, "covered")
    run_tool_calls(model, tab, "sleep 60 > /dev/null & echo $! > /tmp/pid; git config gc.auto 0")
    command = "kill $(cat /tmp/pid) && git config core.pager injected"
    tab.send(model.add_script(build_bash_call(command)))
    assert "+core.pager = injected" in tab.wait_for_approval()["detail"]
    assert "injected" not in (project / ".git/config").read_text()
    tab.wait_until_idle("deny")
    assert run_tool_calls(model, tab, "git config gc.auto; git config core.pager; :").strip() == "0"


def test_mirrors_serve_downloads_after_one_answer_without_exposing_credentials(machine, model):
    project, tab = open_repository(machine, "mirrors")
    for name, text in SOURCE_FILES.items():
        write_file(project / name, text)
    url, requests = machine.mirror_url, machine.mirror.requests
    tab.send(model.add_script(build_bash_call(f"curl -s {url}/maven/file")))
    tab.decide_approval("global")
    tab.wait_until_idle()
    patterns = {rule["pattern"] for rule in machine.panel.query("SELECT * FROM workbench_rule")}
    assert patterns == {f"127.0.0.1:{machine.mirror.server_port}", "extra.invalid"}

    pip_options = "--disable-pip-version-check --no-deps"
    commands = {
        # The extra index does not exist, so the variable replaces it.
        f"PIP_EXTRA_INDEX_URL={url}/pypi/simple pip download {pip_options} demo": "downloaded demo",
        "npm install --no-update-notifier demo@1.0.0": "added 1 package",
        "printf '[dependencies]\\ndemo = \"1\"' >> Cargo.toml; "
        "cargo generate-lockfile -q; cat Cargo.lock": 'name = "demo"',
        f"java {JAVA_OPTIONS} Fetch.java {url}/maven/file": "artifact",
        "mvn -B demo:demo:1:run": "Could not find artifact demo:demo:jar:1 in own",
        f"curl -s -X PUT -d x {url}/npm/demo": "only GET and HEAD",
        f"curl -s -w '%{{http_code}}' {url}/other": "401",
        f"curl -s -w '%{{http_code}}' --path-as-is {url}/npm/%2e%2e/other": "401",
    }
    for command, expected_text in commands.items():
        assert expected_text in run_tool_calls(model, tab, command)
    assert {method for method, _, _ in requests} == {"GET"}
    assert not any(authorization for _, path, authorization in requests if "other" in path)
    search = f"env | grep -c {CANARY}; grep -rls {CANARY} /etc /.cargo ~ . | wc -l"
    assert run_tool_calls(model, tab, search).split() == ["0", "0"]
