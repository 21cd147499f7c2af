"""Rule matching. Parsed commands are compared with the calls that bash executes."""

import random
import shutil
import subprocess
import time

import pytest

from runtime_manager.common.exceptions import ApplicationError
from workbench.models import Approval, Rule
from workbench.policy.evaluation import evaluate_policy
from workbench.policy.rules import clean_pattern, suggest_pattern
from workbench.transcript.items import list_suggested_rules


def decide_request(kind, target, allow=(), deny=(), mode="ask", rules=(), **fields):
    specs = [(kind, pattern, True) for pattern in allow]
    specs += [(kind, pattern, False) for pattern in deny]
    rules = [
        Rule(pk=1, kind=kind, pattern=clean_pattern(kind, pattern), allows=allows)
        for kind, pattern, allows in (*specs, *rules)
    ]
    fields = {"sandboxed": True, "project": "/project"} | fields
    return evaluate_policy(Approval(kind=kind, target=target, **fields), mode, rules, True)


def evaluate_request(*arguments, **options):
    return decide_request(*arguments, **options).state


def list_suggestions(command, mode="auto-edit", **options):
    decision = decide_request("command", command, mode=mode, **options)
    return [pattern for _, pattern in list_suggested_rules(decision.uncovered_parts)]


@pytest.fixture
def run_in_bash(tmp_path, project):
    """Return a function that runs bash with only stub programs, which log their arguments."""
    stubs, log = tmp_path / "bin", tmp_path / "log"
    stubs.mkdir()
    # Use one write per call, because the commands of a pipeline run concurrently.
    log_command = f"""printf '%s\\036' "$(printf '%s\\037' "$@")" >>{log}"""
    for name in ("good", "bad"):
        (stubs / name).write_text(f'#!/bin/sh\nset -- {name} "$@"; {log_command}\n')
        (stubs / name).chmod(0o755)
    for name in ("bash", "env"):
        (stubs / name).symlink_to(shutil.which(name))
    not_found_handler = f"() {{ {log_command}; }}"
    env = {
        "PATH": str(stubs),
        "HOME": "~",
        "BASH_FUNC_command_not_found_handle%%": not_found_handler,
    }

    def run_script(text):
        log.write_text("")
        command = [stubs / "bash", "--norc", "-c", text]
        subprocess.run(command, cwd=project, env=env, input=b"", capture_output=True)
        calls = log.read_bytes().decode().split("\x1e")[:-1]
        return [tuple(call.split("\x1f")[:-1]) for call in calls]

    return run_script


SHELL_FRAGMENTS = [
    *[" ", " ", " ", " x", "-v", "good", " good", "bad", " bad", ";", "; good", " && good", "\n"],
    *["\ngood ", "'", '"', "''", '""', "'a b'", '"; bad"', "'$(bad)'", '"$(bad)"', "`bad`", "|"],
    *["&", ">f", "<f", "\\", "\\\n", "#", "=", "[", "]", "*", "\t", "\r", "\u2028", "\u3000", "é"],
    *["$x", "{", "}", "(", ")", "!", "\x0b", "\ufeff", "\xa0", "1", "%", "^", "==", "=~", ","],
]


NESTING_FRAGMENTS = [
    *(" <<E\n", " <<'E'\n", " <<-E\n", "\nE\n", "\nE", "\n\tE\n", "\nE ", " 2>&1", " >&f", " <<<"),
    *(
        " $(",
        ' "$(',
        ')"',
        " `",
        " <(",
        "${x:-",
        "${x@P}",
        "$[",
        "$((",
        "$'",
        "; x=",
        " x='a[$(bad)]'",
    ),
    *(
        "; if good; then ",
        "; fi",
        "; for x in a; do ",
        "; done",
        "; { ",
        "; }",
        " >/dev/null",
        "; [ ",
    ),
    *("; echo ", "; printf ", "; bash -c ", "; env ", "; time ", "; cd ", "good", "bad", "\\\\"),
]


@pytest.mark.parametrize("mode", ["ask", "auto-edit"])
def test_allowed_line_runs_only_covered_programs_and_writes_no_file(run_in_bash, project, mode):
    rng, allowed_count = random.Random(mode), 0
    for _ in range(5000):
        fragments = rng.choices(SHELL_FRAGMENTS + NESTING_FRAGMENTS, k=rng.randint(1, 8))
        text = "good" + "".join(fragments)
        decision = decide_request("command", text, ["good"], mode=mode, project=str(project))
        if decision.state == "allowed":
            allowed_count += 1
            assert {call[0] for call in run_in_bash(text)} <= {"good"}, repr(text)
            assert list(project.iterdir()) == [], repr(text)
    assert allowed_count > 100


@pytest.mark.parametrize(
    "part",
    [
        *("sed -n 'w f' a", "sed 's/a/b/w f' a", "sed 's/a/b/e' a", "sed -ni p a", "sed -f s a"),
        *("sed --in-pl p a", "sed -e p -e 'e ls' a", "sed 's/[/]/p/;w f' a", "sed p a $option"),
        *("awk 'BEGIN{system(\"x\")}'", "awk '{print > \"f\"}'", "awk '{print | \"sh\"}'"),
        *("awk -f s", "awk -i inplace 1 a", "find . -delete", "find . -exec rm {} +", "find * -ls"),
        *("sort -o f", "sort -uof", "sort --out=f", "uniq a f", "uniq a*", "xxd a f", "tree -o f"),
        *("xargs rm", "xargs sort", "xargs -I cat sh", "rg --pre sh a", "fd -x rm", "env rm a"),
        *("git branch x", "git branch -D x", "git tag v1", "git stash", "git diff --output=f"),
        *("git -c a=b status", "git config a.b c", "git remote add a b", "git reflog expire"),
        *("printf -v 'a[$(x)]' 1", "test -v 'a[$(x)]'", "PATH=/tmp ls", "PATH=/tmp", "/tmp/ls"),
        *("cd /tmp", "cd ..", "cd", "echo > f", "echo > $f", "cat <<E\n`x`\nE", "x --version"),
        *("awk '{print $1 ~ /}/ > \"f\"}' a", "printf %n PATH", "echo <a >/dev/stdin"),
        *("echo 1<a >/dev/stdout", "echo <a >&0 >/dev/stdout", "tee f", "tee -a /tmp/a $f"),
        *("export PATH=/tmp", "export CI=1 A=1", "git config --global a.b c", "IFS= rm a"),
        *("echo ${PIPESTATUS[x]}", "git branch --list -D x", "git tag --contains '' -d x"),
    ],
)
def test_rule_does_not_extend_to_a_part_that_can_write(part):
    command = f"pytest; {part}"
    assert evaluate_request("command", command, ["pytest"], mode="auto-edit") == "pending"


@pytest.mark.parametrize(
    "command",
    [
        "cd src && pytest -q 2>&1 | tail -20",
        "CI=1 timeout 60 pytest $(git ls-files '*.py') > /tmp/log || grep -n 'FAIL\\|E ' /tmp/log",
        "for f in a b; do pytest \"$f\" 2>/dev/null | sed -n '1,5p;/x/p' | sort | uniq -c; done",
        "pytest -k \"$(cat <<'E'\n$(rm x) `y`\nE\n)\" \\\n  -q # a comment",
        "cat > /tmp/a.py <<E\nprint('$HOME')\nE\npytest /tmp/a.py &",
        "bash -c 'pytest && git --no-pager diff --stat' | awk '$1 > 3 {print $2}'",
        "find . -name '*.py' -exec grep -l x {} + | xargs wc -l; [ -f a ] && pytest",
        'export CI=1 && pytest 2>&1 | tee -a /tmp/log | tail; echo "exit ${PIPESTATUS[0]}"',
        'ls | while IFS= read -r f; do pytest "$f"; done; echo ${PIPESTATUS[@]}',
        "git branch -a --list 'x*'; git tag --contains x; git config --global user.name; pytest",
    ],
)
def test_line_as_models_write_it_is_covered_by_one_rule(command):
    decision = decide_request("command", command, ["pytest"], mode="auto-edit")
    assert (decision.state, decision.only_inspects) == ("allowed", False)


@pytest.mark.parametrize(
    ("mode", "rules", "expected"),
    [
        ("auto-edit", [], "allowed"),
        ("ask", [], "pending"),
        ("ask", [("inspect", "", True)], "allowed"),
        ("read-only", [], "denied"),
        ("read-only", [("inspect", "", True)], "allowed"),
        ("auto-edit", [("command", "sort", False)], "denied"),
    ],
)
def test_inspection_is_allowed_only_with_read_only_mounts(mode, rules, expected):
    decision = decide_request("command", "cd /usr; ls $PWD | sort $x", mode=mode, rules=rules)
    assert (decision.state, decision.only_inspects) == (expected, expected == "allowed")


@pytest.mark.parametrize(
    ("command", "rule", "expected"),
    [
        ("cd a && pytest > log", ("write", "/log", True), "pending"),
        ("cd a && pytest > log", ("write", "log", True), "allowed"),
        ("pytest > .env", ("write", "**", True), "pending"),
        ("pytest > .git/hooks/x", ("write", "**", True), "pending"),
        ("pytest > a/../x.db", ("write", "*.db", False), "denied"),
        ("wc < x.db", ("read", "*.db", False), "denied"),
        ("pytest; cat x.db", ("read", "*.db", False), "pending"),
        ("pytest; grep -r x", ("read", "*.db", False), "pending"),
        ("git show HEAD:x.db", ("read", "*.db", False), "pending"),
        ("pytest | tail -5", ("read", "*.db", False), "allowed"),
        ("sed -i 's/a/b/e' x", ("command", "sed -i", True), "pending"),
        ('sed -i "$script" x', ("command", "sed -i", True), "pending"),
        ("sed -i p $f -e 'e x'", ("command", "sed -i", True), "pending"),
        ("sed -i 's/a/b/' \"$f\"", ("command", "sed -i", True), "allowed"),
        ("A=1; pytest", ("command", "A=1", True), "allowed"),
        ("A=1 rm x", ("command", "A=1", True), "pending"),
    ],
)
def test_path_rules_apply_to_parts(command, rule, expected):
    state = evaluate_request("command", command, ["pytest"], mode="auto-edit", rules=[rule])
    assert state == expected


def test_auto_mode_never_allows_an_obfuscated_denied_command(run_in_bash):
    rng = random.Random(1)
    variants = ["bad x", "'bad' x", "b\\ad x", "bad -v x", "bad >f x", "ba\\\nd x", "A=1 bad x"]
    variants += ["a=bad; $a x", "a=x; bad $a", "bad {x,y}", "env bad x", "a=bad; env $a x"]
    variants += ["eval bad x", "bad $'x'", ">f bad x", "time bad x", "! bad x", "command bad x"]
    templates = ["@", "good; @", "good && @", "good | (@)", "good $(@)", 'good "$(@)"', "{ @; }"]
    templates += [
        "if good; then @; fi",
        "f() { @; }; f",
        "good <<E\n$(@)\nE",
        "for i in 1; do @; done",
    ]
    texts = ["bash -c 'bad x' name", "bash -o errexit -c 'bad x'", "trap 'bad x' EXIT"]
    for variant in variants * 6:
        texts.append(rng.choice(templates).replace("@", variant))
    for text in texts:
        assert any(call[0] == "bad" and "x" in call for call in run_in_bash(text)), text
        assert evaluate_request("command", text, deny=["bad x"], mode="auto") != "allowed", text


@pytest.mark.parametrize("suffix", ["; rm x", " | tee x", " $(x)", " `x`", " >x", "x", " '"])
def test_prefix_rule_does_not_match_additional_shell_syntax(suffix):
    assert evaluate_request("command", "pytest -q 'a; b'", allow=["pytest"]) == "allowed"
    assert evaluate_request("command", f"pytest{suffix}", allow=["pytest"]) == "pending"


@pytest.mark.parametrize(
    ("kind", "target", "options", "expected"),
    [
        ("command", "git -C . push", {"allow": ["git"], "deny": ["git push"]}, "denied"),
        ("command", "ls $HOME | wc", {"deny": ["git push"], "mode": "auto"}, "allowed"),
        ("command", "ls", {"allow": ["ls"], "mode": "auto", "sandboxed": False}, "pending"),
        ("command", "ls", {"allow": ["ls"], "mode": "read-only"}, "denied"),
        ("write", ".git/config", {"allow": ["**"], "mode": "auto", "risk": "git"}, "pending"),
        ("read", "a\nb/x.db", {"deny": ["*.db"]}, "denied"),
        ("read", "private", {"deny": ["private/"], "tool": "ls"}, "denied"),
        ("read", ".", {"deny": [".*"], "tool": "ls"}, "allowed"),
        ("host", "a.b.test", {"allow": ["*.b.test"]}, "allowed"),
        ("host", "ab.test", {"allow": ["*.b.test"], "mode": "auto"}, "pending"),
        ("host", "b.test:22", {"allow": ["https://B.test/x"]}, "pending"),
        ("host", "b.test:22", {"deny": ["b.test"]}, "denied"),
        ("host", "a.b.test", {"allow": ["*.b.test"], "risk": "private"}, "pending"),
        ("host", "a.b.test", {"deny": ["*.b.test"], "risk": "private"}, "denied"),
    ],
)
def test_policy_returns_the_expected_state(kind, target, options, expected):
    assert evaluate_request(kind, target, **options) == expected


def test_suggested_path_pattern_matches_only_its_file():
    rng = random.Random(1)
    names = ["".join(rng.choices("ab*?[]{}\\!# é", k=rng.randint(1, 3))) for _ in range(150)]
    for name in names:
        pattern = suggest_pattern(Approval(kind="write", target=name))
        for other in (name, f"z/{name}", *rng.sample(names, 10)):
            assert (evaluate_request("write", other, [pattern]) == "allowed") == (other == name), (
                pattern
            )


@pytest.mark.parametrize(
    ("command", "expected_patterns"),
    [
        ("cd web && npm run build --watch 2>&1 | tail", ["npm run build"]),
        ("git add . && git commit -m x > out.log", ["git add", "git commit", "/out.log"]),
        ("npm -w api test; npx -y tsc -p .", ["npm -w api test", "npx -y tsc"]),
        ("timeout 9 uv run python -m pytest x", ["uv run python -m pytest"]),
        ("python3 tools/x.py -v; A=1 make check", ["python3 tools/x.py", "A=1 make check"]),
        ("ipython -c x; nodejs -e x; python3.14t -c x; perl -ne x; A=1 python -c x", []),
        ("bash -lc x; python /dev/stdin; conda run -n a python -c x; uv tool run", []),
        (
            "deno run a.ts; npm x tsc; uv tool run b",
            ["deno run a.ts", "npm x tsc", "uv tool run b"],
        ),
        ("cargo +nightly test a; fd -x rm", ["cargo +nightly test", "fd -x rm"]),
        ("sed -i 's/a/b/g' x; rm -rf build", ["sed -i", "rm"]),
        ("python3 -c 'x'; node; npm; npx; uv run python - <<E\nx\nE\nbash; $x; npm $x", []),
    ],
)
def test_suggested_rules_are_narrow(command, expected_patterns):
    assert list_suggestions(command) == expected_patterns


def test_cd_in_a_background_list_does_not_apply_to_later_commands(project):
    (project / "src").mkdir()
    options = {"project": str(project), "rules": [("write", "src/**", True)]}
    assert list_suggestions("cd src && ls; echo > f", **options) == []
    assert list_suggestions("cd src && ls & echo > f", **options) == ["/f"]


def test_inspection_beside_an_allowed_command_cannot_name_a_secret_file(project):
    (project / ".env").write_text("TOKEN=fake")
    options = {"allow": ["pytest"], "mode": "auto-edit", "project": str(project)}
    decision = decide_request("command", "pytest; base64 .env", **options)
    assert (decision.state, list_suggested_rules(decision.uncovered_parts)) == ("pending", [])
    rules = [("read", ".env", True)]
    assert evaluate_request("command", "pytest; base64 .env", rules=rules, **options) == "allowed"


@pytest.mark.parametrize(
    "command",
    [
        pytest.param("ls&&" * 3000 + "x", id="list"),
        pytest.param("x " + "$(echo " * 1500 + ")" * 1500, id="substitutions"),
        pytest.param("awk '" + "print " * 20_000 + "'; x", id="awk"),
        pytest.param("x > " + "a/" * 60_000, id="path"),
        pytest.param("A=1 " * 3000 + "x", id="assignments"),
        pytest.param("npx " * 5000 + "x", id="runners"),
    ],
)
def test_long_line_is_evaluated_quickly(command):
    start_seconds = time.thread_time()
    assert evaluate_request("command", command, mode="auto-edit") == "pending"
    assert time.thread_time() - start_seconds < 2


def test_short_version_option_is_an_inspection():
    assert decide_request("command", "node -v; python3 -V", mode="auto-edit").only_inspects


def test_inspection_suggests_its_rule_in_ask_mode():
    assert list_suggestions("ls | wc; pytest", "ask") == ["*", "pytest"]


@pytest.mark.parametrize("pattern", ["", "!a", "#a", "*.{a,b}", "[a", "../a", "~/a", "a\nb"])
def test_misleading_path_pattern_is_rejected(pattern):
    with pytest.raises(ApplicationError):
        clean_pattern("read", pattern)
