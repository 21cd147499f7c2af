"""Secrets stay out of the model's requests, the history and the database, with the real Pi."""

import json
import subprocess

from runtime_manager.broker.scripted_model import Reply
from tests.support.model import build_bash_call, build_call, build_edit_call
from tests.support.resources import TOOL_EXTENSION_TEMPLATE, enable_resource, write_files
from tests.support.secret_samples import SECRET_FILES
from tests.support.waiting import wait_until
from workbench.policy.secret_masker import PLACEHOLDER_PATTERN

ENV_FILE = "MODE=production\r\nAPI_KEY=CANARY-0123456789\r\nDB_PASSWORD=tiger\r\n"


def run_calls(tab, model, *replies, decision=None):
    prompt = model.add_script(Reply(calls=tuple(call for each in replies for call in each.calls)))
    tab.run(prompt, decision)
    return model.get_tool_results(prompt)


def assert_no_canary_is_stored(tab):
    assert "CANARY" not in tab.history.read_text()
    assert "CANARY" not in json.dumps([dict(row) for row in tab.query_rows("approval")])
    assert "CANARY" not in json.dumps(tab.operations)


def test_file_tools_and_commands_show_no_secret(panel, model, project):
    subprocess.run(["git", "init", "-q", project], check=True)
    remote = "https://me:CANARY-remote@git.example.com/app.git"
    subprocess.run(["git", "-C", project, "remote", "add", "origin", remote], check=True)
    long_line = "x" * 490 + " CANARY7f3a9c1d5e8b2f4a"
    write_files(project, SECRET_FILES | {"app.js": long_line, "CANARY-env-2.log": ""})
    tab = panel.open_session(project)
    results = run_calls(
        tab,
        model,
        build_call("read", path=".git/config"),
        build_call("grep", pattern="CAN.RY"),
        build_call("grep", pattern="x", path="app.js"),
        build_call("ls"),
        build_call("find", pattern="*.log"),
        *(build_call("read", path=path) for path in SECRET_FILES),
        decision="deny",
    )
    assert all("[secret:" in result for result in results[:5]), results
    assert all("The user denied" in result for result in results[5:])
    tab = panel.open_session(project, mode="auto")
    results = run_calls(
        tab,
        model,
        build_bash_call(f"tail -n +1 {' '.join(SECRET_FILES)}"),
        build_bash_call("grep -rn API_KEY .; git remote -v; exit 1"),
        build_bash_call(
            "mkdir -p a/b; echo TOKEN=CAN''ARY-new-1 > a/b/.env; cat a/b/.env; sleep .4"
        ),
        build_bash_call("mv apps/web/.dev.vars moved; cat moved"),
        build_bash_call("printf CAN; printf ARY-env; sleep .4; echo -2"),
        build_bash_call("grep -o 'CAN.RY-env-.' .env | wc -c"),
    )
    assert all("[secret:" in result for result in results[:-1]), results
    assert "NODE_ENV=production" in results[0] and "API_KEY=[secret:API_KEY:" in results[0]
    assert results[-1].strip() == "13"
    tab.run("!cat .env")
    assert_no_canary_is_stored(tab)


def test_extension_result_and_linked_worktree_remote_are_masked(panel, model, project):
    repository = project.with_name("main")
    script = (
        f"git init -q {repository} && cd {repository} && git remote add origin https://me:CANARY-1@a"
        f" && git -c user.name=a -c user.email=a@b commit -q --allow-empty -m a"
        f" && git worktree add -q {project}"
    )
    subprocess.run(script, shell=True, check=True)
    extension = (TOOL_EXTENSION_TEMPLATE % "tide").replace("high water", "CANARY-0123456789")
    write_files(project, {".env": ENV_FILE, ".pi/extensions/tide.js": extension})
    tab = panel.open_session(project, mode="auto")
    enable_resource(tab, "extensions")
    calls = build_call("tide"), build_bash_call("git remote -v")
    assert all("[secret:" in result for result in run_calls(tab, model, *calls, decision="allow"))
    assert_no_canary_is_stored(tab)


def test_user_can_show_a_secret_once_or_by_a_rule(panel, model, project):
    write_files(project, {".env": ENV_FILE, "other.env": "TOKEN=other-value-1"})
    tab, command = panel.open_session(project, mode="auto"), build_bash_call("cat .env other.env")
    shown, masked = run_calls(
        tab, model, build_call("read", path=".env"), command, decision="allow"
    )
    assert "CANARY" in shown and "CANARY" not in masked
    edit = build_edit_call(".env", "CANARY-0123456789", "CANARY-rotated")
    run_calls(tab, model, edit, decision="allow")
    assert "API_KEY=CANARY-rotated" in (project / ".env").read_text()
    wait_until(lambda: "CANARY" not in tab.query_rows("approval")[-1]["detail"])
    rules_path = f"/projects/{tab.session_row['project_id']}/rules/"
    assert panel.post(rules_path, rule="allow read", pattern="/.env").is_success
    (output,) = run_calls(tab, model, command)
    assert "CANARY-rotated" in output and "other-value-1" not in output


def test_placeholder_never_reaches_the_disk(panel, model, project):
    source = 'const key = "CANARY-0123456789";\nstart();\n'
    write_files(project, {".env": ENV_FILE, "app.js": source})
    tab = panel.open_session(project, mode="auto")
    rules_path = f"/projects/{tab.session_row['project_id']}/rules/"
    assert panel.post(rules_path, rule="allow write", pattern="*").is_success
    (masked_file,) = run_calls(tab, model, build_bash_call("cat .env"))
    placeholder = PLACEHOLDER_PATTERN.search(masked_file)[0]
    results = run_calls(
        tab,
        model,
        build_edit_call("app.js", f'const key = "{placeholder}"', f"let key = '{placeholder}'"),
        build_call("write", path="new.env", content="A=1"),
        build_call("write", path="copy.env", content=masked_file),
        build_bash_call(f"echo '{placeholder}' > copy"),
    )
    assert "Nothing was written" in results[2] and "Nothing was run" in results[3]
    assert (project / "app.js").read_text() == "let key = 'CANARY-0123456789';\nstart();\n"
    assert {path.name for path in project.iterdir()} == {".env", "app.js", "new.env"}
    run_calls(
        tab,
        model,
        build_call("write", path=".env", content=masked_file.replace("production", "test")),
        build_edit_call(".env", f"API_KEY={placeholder}", f"NEW_KEY={placeholder}"),
        decision="allow",
    )
    expected = ENV_FILE.replace("production", "test").replace("API_KEY", "NEW_KEY")
    assert (project / ".env").read_bytes().decode() == expected
    asked = tab.query_rows("approval", "risk = 'secret' AND decided_by NOT LIKE '%rule%'")
    assert [(row["kind"], "tiger" in row["detail"]) for row in asked] == [("write", False)] * 2
    assert_no_canary_is_stored(tab)


def test_deleting_a_session_erases_its_content_and_keeps_the_audit_row(panel, model, project):
    tab = panel.open_session(project, mode="auto")
    tab.run(model.add_script(build_call("write", path="a", content="zqxdiffword"), "zqxreplyword"))
    (row,) = tab.query_rows("approval")
    assert "zqxdiffword" in row["detail"]
    wait_until(lambda: panel.query("SELECT 1 FROM workbench_search('zqxreplyword')"))
    assert tab.post("delete").status_code < 400
    (row,) = panel.query("SELECT * FROM workbench_approval WHERE id = ?", row["id"])
    assert (row["target"], row["state"], row["detail"]) == ("a", "allowed", "")
    # Another process reads the files, because closing one would release this one's SQLite locks.
    files = panel.data_directory.glob("panel.sqlite3*")
    assert subprocess.run(["grep", "-lE", "diffword|replyword", *files]).returncode == 1
