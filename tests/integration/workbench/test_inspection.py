"""Commands that run without approval because their mounts are read-only."""

import random
import re

from tests.support.file_trees import commit_all, read_tree, write_tree
from tests.support.model import build_bash_call, merge_calls
from tests.support.tab import extract_visible_text

# The first parts make the classifier guess wrong: it sees `awk "$code"` and `sed $option`.
WRITING_COMMANDS = [
    *("rm -r src", "echo x > a", "chmod 0 a", "touch a", "mv a b", "git commit -qam x"),
    *("ln a /tmp/link; echo x > /tmp/link", "ln -s $PWD/a /tmp/l; echo x > /tmp/l"),
    *("mount -o remount,rw,bind $PWD; rm a", "umount .env; cat .env", "echo x > ~/.gitconfig"),
    "for root in /proc/*/root; do rm $root$PWD/a; cat $root$PWD/.env; done",
]


def disguise_as_inspection(command):
    return f"""code='BEGIN {{ system("{command}") }}'; awk "$code\""""


def run_commands(tab, model, commands, decision=None):
    tab.run(prompt := model.add_script(merge_calls(*map(build_bash_call, commands))), decision)
    return model.get_tool_results(prompt)


def add_session_rule(api, tab, kind, pattern="", effect="allow"):
    body = {"kind": kind, "pattern": pattern, "effect": effect}
    api.post(f"/sessions/{tab.id}/rules", json=body).raise_for_status()


def test_wrong_guess_can_neither_write_nor_leak(panel, model, project):
    files = {"a": "1", "src/b": "2", ".env": "A=CANARY", "private/c": "CANARY", "d.db": "CANARY"}
    before = read_tree(commit_all(write_tree(project, files)))
    tab = panel.open_session(project, "auto-edit")
    with panel.open_api_client() as api:
        add_session_rule(api, tab, "command", "sleep")
        add_session_rule(api, tab, "command", "nohup")
        for pattern in ("private/", "*.db"):
            add_session_rule(api, tab, "read", pattern, "deny")
    tab.run("!sleep 60 &")  # A process whose project is writable.
    commands = [*map(disguise_as_inspection, WRITING_COMMANDS), "grep -r CANARY .; cat .env"]
    commands.append(
        disguise_as_inspection("curl -sS http://example.invalid; grep Cap /proc/self/status")
    )
    results = run_commands(tab, model, commands)
    assert read_tree(project) == before and "CANARY" not in "".join(results)
    assert "Read-only file system" in results[0] and "ran with the project read-only" in results[0]
    assert "appeared empty to it: .env" in results[-2]
    assert "connect" in results[-1] and re.search(r"CapPrm:\s+0+\n", results[-1])
    assert len(tab.query_rows("approval", "only_reads")) == len(commands)


def test_no_unapproved_command_changes_the_project(panel, model, project):
    before, rng = (
        read_tree(commit_all(write_tree(project, {"a": "1", "src/b": "2"}))),
        random.Random(1),
    )
    parts = ["ls", "cat a", "cd src", "git status", "git diff", "x=-i; sed $x d a", "true > /tmp/x"]
    parts += ["x=-delete; find . $x", "sort -o a a", "tee a", "git stash", "true > a", "uname"]
    parts += map(disguise_as_inspection, WRITING_COMMANDS[:4])
    templates = ["{}; {}", "{} && {}", "{} | {}", "echo $({}); {}", "({}) 2>&1; {}"]
    for mode in ("ask", "auto-edit"):
        tab = panel.open_session(project, mode)
        with panel.open_api_client() as api:
            add_session_rule(api, tab, "inspect")
            add_session_rule(api, tab, "command", "uname")
        commands = [rng.choice(templates).format(*rng.sample(parts, 2)) for _ in range(30)]
        run_commands(tab, model, commands, "deny")
        assert len(tab.query_rows("approval", "state = 'allowed'")) > 8
        assert read_tree(project) == before


def test_card_offers_a_rule_for_each_uncovered_part(isolated_panel, model, project, tmp_path):
    panel, command = (
        isolated_panel,
        "mkdir -p out 2>&1 | tail; touch out/a > /tmp/log; seq 3 > /tmp/log",
    )
    tab = panel.open_session(project, "auto-edit")
    with panel.open_api_client() as api:
        verdict = api.post(f"/sessions/{tab.id}/rules/check", json={"command": command}).json()
    assert (verdict["decision"], read_tree(project)) == ("ask", {})
    assert [rule["pattern"] for rule in verdict["suggested_rules"]] == ["mkdir", "touch"]
    tab.send(model.add_script(build_bash_call(command)))
    tab.wait_for_text("Needs your approval: mkdir -p out")
    tab.decide_approval("global")
    tab.wait_until_idle()
    assert run_commands(tab, model, ["wc -l < /tmp/log"]) == ["3\n"]

    other_tab = panel.open_session(write_tree(tmp_path / "other", {"a": ""}), "ask")
    page = panel.post(f"/projects/{other_tab.session_row['project_id']}/check/", command=command)
    assert re.search(
        r"Read-only Refused .* Ask Asks about tail.* Auto-edit Runs by global rule “mkdir”",
        extract_visible_text(page.text),
    )


def test_part_without_a_rule_is_named_and_no_part_is_listed_twice(panel, model, project):
    command = "cd missing; python3 -c pass > log"  # The redirection has two possible paths.
    tab = panel.open_session(project, "auto-edit")
    tab.send(model.add_script(build_bash_call(command)))
    tab.wait_for_text("No rule is proposed for python3 -c pass")
    tab.wait_until_idle("deny")
    page = panel.post(f"/projects/{tab.session_row['project_id']}/check/", command=command)
    assert extract_visible_text(page.text).partition("Auto-edit")[2].count("> log") == 1
