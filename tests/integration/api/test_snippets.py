"""The code snippets in the API and client documentation run unmodified."""

import re
import shlex
import subprocess
import sys

from tests.support.model import build_call
from tests.support.runtime import PILOTHOUSE_COMMAND, REPOSITORY_ROOT

API_DOCUMENT, CLIENT_README = REPOSITORY_ROOT / "docs/api.md", REPOSITORY_ROOT / "client/README.md"


def extract_snippets(document, language):
    return re.findall(rf"^```{language}\n(.*?)^```", document.read_text(), re.M | re.S)


def run_command(panel, project, *command, **variables):
    python_path = f"{REPOSITORY_ROOT}:{REPOSITORY_ROOT / 'client'}"
    env = panel.env | {
        "PILOTHOUSE_URL": panel.url,
        "PYTHONPATH": python_path,
        "no_proxy": "*",
        **variables,
    }
    result = subprocess.run(
        command, cwd=project, env=env, capture_output=True, text=True, timeout=90
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def test_shell_snippets_run(panel, model, project):
    model.add_script("It is empty.", prompt="What is in this folder?")
    command = f'pilothouse() {{ {shlex.join(PILOTHOUSE_COMMAND)} "$@"; }}\n'
    output = run_command(
        panel, project, "bash", "-ec", command + "".join(extract_snippets(API_DOCUMENT, "sh"))
    )
    assert "event: snapshot" in output
    assert '"role": "assistant", "text": "It is empty."' in output
    assert '"text": "It is empty.",\n' in output
    assert '"error": {' not in output


def test_python_snippets_run(panel, model, project):
    writes = [
        build_call("write", path=name, content="Hello\n") for name in ("NOTES.md", "setup.py")
    ]
    model.add_script(*writes, "I wrote the notes.", prompt="Write NOTES.md about this project.")
    model.add_script("Tomorrow.", prompt="When does order 1042 ship?")
    arguments = re.search(r"`pilothouse (token create [^`]+)`", CLIENT_README.read_text())[1]
    token = run_command(panel, project, *PILOTHOUSE_COMMAND, *arguments.split()).strip()
    program = "".join(extract_snippets(CLIENT_README, "python"))
    output = run_command(panel, project, sys.executable, "-c", program, PILOTHOUSE_TOKEN=token)
    assert output.splitlines()[:2] == ["I wrote the notes.", "finished Tomorrow."]
    assert [path.name for path in project.iterdir()] == ["NOTES.md"]
    assert sum(map(bool, extract_snippets(CLIENT_README, "python")[0].splitlines())) <= 10
