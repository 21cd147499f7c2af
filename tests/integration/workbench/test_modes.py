"""Modes, rules and secret files, with the real Pi."""

import pytest

from tests.support.model import build_bash_call, build_call, merge_calls

FAKE_KEY = "-----BEGIN PRIVATE KEY-----\nCANARY\n-----END PRIVATE KEY-----\n"


def build_write_call(path):
    return build_call("write", path=path, content="x")


def add_rule(tab, rule, pattern):
    return tab.panel.post(
        f"/projects/{tab.session_row['project_id']}/rules/", rule=rule, pattern=pattern
    )


def list_deciders(tab):
    """Return `decided_by` for each request of the last run, or None if a user decided."""
    rows = tab.query_rows("approval", f"run_id = {tab.query_rows('run')[-1]['id']}")
    return [
        row["decided_by"] if row["decided_by"].startswith(("mode", "session", "project")) else None
        for row in rows
    ]


def test_each_mode_decides_its_own_request_kinds(panel, model, project):
    tab = panel.open_session(project)
    for mode, expected in {
        "read-only": ["mode read-only"] * 3,
        "ask": ["mode ask", None, None],
        "auto-edit": ["mode auto-edit", "mode auto-edit", None],
        "auto": ["mode auto"] * 3,
    }.items():
        tab.post("change", mode=mode)
        tab.run(
            model.add_script(
                merge_calls(
                    build_call("ls"), build_write_call(mode), build_bash_call(f"touch {mode}.ran")
                )
            ),
            "deny",
        )
        assert list_deciders(tab) == expected
    assert {file.name for file in project.iterdir()} == {"auto-edit", "auto", "auto.ran"}


def test_rules_created_from_an_approval_apply_in_their_scope_until_revoked(panel, model, project):
    first_tab = panel.open_session(project, "ask")
    first_tab.send(model.add_script(build_bash_call("touch 1"), build_write_call("src/a")))
    assert "does not cover" in first_tab.decide_approval("session", pattern="ls").text
    assert first_tab.decide_approval("session").is_success
    assert first_tab.decide_approval("project", pattern="src/**").is_success
    first_tab.wait_until_idle()
    repeated_prompt = model.add_script(
        merge_calls(
            build_bash_call("touch 2"), build_write_call("src/b"), build_bash_call("touch 3; rm 1")
        )
    )
    assert list_deciders(first_tab.run(repeated_prompt, "deny")) == [
        "session rule “touch”",
        "project rule “src/**”",
        None,
    ]
    second_tab = panel.open_session(project, "ask")
    assert list_deciders(second_tab.run(repeated_prompt, "deny")) == [
        None,
        "project rule “src/**”",
        None,
    ]
    rules = panel.query(
        "SELECT * FROM workbench_rule WHERE project_id = ?", first_tab.session_row["project_id"]
    )
    assert [rule["pattern"] for rule in rules] == ["touch", "src/**"]
    for rule in rules:
        revoke_path = f"/rules/{rule['id']}/revoke/"
        assert revoke_path in panel.get(f"/projects/{rule['project_id']}/").text
        panel.post(revoke_path)
    assert list_deciders(first_tab.run(repeated_prompt, "deny")) == [None] * 3


def test_deny_rule_overrides_the_mode_and_allow_rules(panel, model, project):
    (project / "alias").symlink_to("protected")
    tab = panel.open_session(project, "auto")
    add_rule(tab, "allow command", "touch")
    add_rule(tab, "deny command", "touch no")
    add_rule(tab, "deny write", f"{project}/protected")
    assert add_rule(tab, "allow command", "a | b").status_code == 409
    tab.run(
        prompt := model.add_script(
            merge_calls(
                build_bash_call("touch no"), build_write_call("alias"), build_bash_call("touch yes")
            )
        )
    )
    assert ["rule against" in result for result in model.get_tool_results(prompt)] == [
        True,
        True,
        False,
    ]
    assert {file.name for file in project.iterdir()} == {"alias", "yes"}


@pytest.mark.parametrize("version", ["1.12.0", "1.11.0"])
def test_secret_files_need_approval_and_are_excluded_from_searches(
    isolated_panel, model, project, version
):
    panel = isolated_panel  # A rollback changes the Pi version for the whole panel.
    if version != "1.12.0":
        assert version in panel.run_cli("runtime", "rollback").stdout
    files = dict.fromkeys([".env", "a/.env.local", "a/id_rsa"], "CANARY")
    files |= dict.fromkeys(["a/private/one", "a/b/vault/two", "a/b/three", "four.db"], "CANARY")
    files |= {"a/server.pem": FAKE_KEY, "a/b/odd [1] ": FAKE_KEY, "a/b/open": "CANARY open"}
    for name, content in files.items():
        (project / name).parent.mkdir(parents=True, exist_ok=True)
        (project / name).write_text(content)
    (project / "env-link").symlink_to(".env")
    tab = panel.open_session(project)
    for pattern in ("private/", "**/b/vault/*", "a/b/three", "*.db"):
        assert add_rule(tab, "deny read", pattern).is_success
    secret_calls = [build_call("read", path=path) for path in (".env", "env-link", "a/server.pem")]
    secret_calls += [build_call("grep", pattern="CANARY", path=".env")]
    grep_calls = [build_call("grep", pattern="CANARY", path=path) for path in (".", "a", "a/b")]
    grep_calls += [build_call("grep", pattern="CANARY", glob="*")]
    find_calls = [build_call("find", pattern="*", path=path) for path in (".", "a", "a/b")]
    denied_directory_calls = [
        build_call("grep", pattern="CANARY", path=path) for path in ("a/private", "a/b/vault")
    ]
    tab.run(
        prompt := model.add_script(
            merge_calls(*secret_calls, *grep_calls, *find_calls, *denied_directory_calls)
        ),
        "deny",
    )
    results = model.get_tool_results(prompt)
    assert all("The user denied" in result for result in results[:4]), results
    assert [
        result.rpartition("/")[2] if result.count("CANARY") == 1 else result
        for result in results[4:8]
    ] == ["open:1: CANARY open"] * 4
    for listing in results[8:11]:
        names = {line.rpartition("/")[2] for line in listing.splitlines()}
        assert "open" in names
        assert not names & {".env", ".env.local", "id_rsa", "one", "two", "three", "four.db"}
    assert "CANARY" not in "".join(results[11:])
    tab.run(prompt := model.add_script(secret_calls[0]), "allow")
    assert model.get_tool_results(prompt) == ["CANARY"]
