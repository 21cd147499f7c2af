"""Command tools of a profile, run by the panel for the real Pi."""

import json
import signal

import psutil
import pytest

from tests.support.model import build_bash_call, build_call
from tests.support.profiles import load_profile, start_profile_session
from tests.support.resources import write_files
from tests.support.waiting import is_alive, wait_until

SECRET = "fake-shop-token-CANARY"
SHOP_SCRIPT = """#!/bin/sh
case $1 in
  echo) shift; printf '<%s>' "$@" ;;
  env) env ;;
  refund|order) echo "$CUSTOMER $SHOP_TOKEN $*" >> "$PILOTHOUSE_PROJECT/done" ;;
  fail) echo "No such order" >&2; exit 3 ;;
  flood) while :; do printf %s "$SHOP_TOKEN"; done ;;
  hang|leave)
    trap '' TERM
    (env -i setsid sh -c 'echo $$ > "$0"; exec sleep 60' "$PILOTHOUSE_PROJECT/pid" &)
    until [ -s "$PILOTHOUSE_PROJECT/pid" ]; do sleep 0.01; done
    echo started
    [ $1 = leave ] || sleep 60 ;;
esac
"""
COMMAND_SETTINGS = """
[commands.shop]
run = ["./shop"]
description = "The shop."
read = ["echo", "env", "fail", "flood", "hang", "leave", "order show"]
approve = ["refund", "order"]
secrets = ["SHOP_TOKEN"]
values = ["CUSTOMER"]
output_kb = 2

[commands.short_timeout]
run = ["./shop"]
description = "Has a short timeout."
read = ["hang"]
timeout_seconds = 1

[commands.missing]
run = ["./missing"]
description = "Is deleted after loading."
read = ["x"]

[commands.windows]
run = ["./windows"]
description = "Gets CRLF line endings after loading."
read = ["x"]

[commands.no_secret]
run = ["./shop"]
description = "Lacks its secret."
read = ["echo"]
secrets = ["UNSET"]
"""


def build_shop_call(*arguments, **parameters):
    return build_call("shop", args=list(arguments), **parameters)


def load_shop_profile(panel, directory, name="shop", extra_settings=""):
    settings = f'name = "{name}"\n{extra_settings}\n{COMMAND_SETTINGS}'
    write_files(
        directory,
        {"profile.toml": settings, "shop": SHOP_SCRIPT, "windows": "", "missing": ""},
    )
    for program in ("shop", "windows", "missing"):
        (directory / program).chmod(0o755)
    assert "was loaded" in load_profile(panel, directory)
    for files_directory in panel.data_directory.glob(f"profiles/{name}/files-*"):
        (files_directory / "missing").unlink(missing_ok=True)
        (files_directory / "windows").write_bytes(b"#!/bin/sh\r\necho\r\n")
    with panel.open_api_client() as api:
        secrets = {"secrets": {"SHOP_TOKEN": SECRET}}
        assert api.patch(f"/profiles/{name}/secrets", json=secrets).is_success


@pytest.fixture(scope="module")
def shop_profile(panel, tmp_path_factory):
    load_shop_profile(panel, tmp_path_factory.mktemp("shop"))


@pytest.fixture
def tab(panel, shop_profile, project):
    return start_profile_session(panel, "shop", project=str(project), CUSTOMER="c-1001")


def collect_tool_results(tab, model, *calls, decision=None):
    tab.run(prompt := model.add_script(*calls), decision)
    return model.get_tool_results(prompt)


def wait_for_detached_pid(project):
    """Return the PID of the process that the tool detached."""
    return int(wait_until(lambda: (project / "pid").exists() and (project / "pid").read_text()))


def test_arguments_are_passed_without_shell_expansion(tab, model, project):
    arguments = ["a b", "", f"; touch {project}/x", "$(id)", "$SHOP_TOKEN", "*", "'\"\n潮"]
    assert collect_tool_results(tab, model, build_shop_call("echo", *arguments)) == [
        "".join(f"<{argument}>" for argument in arguments)
    ]
    assert list(project.iterdir()) == []


def test_unlisted_subcommand_is_denied_and_audited(tab, model, project):
    calls = [
        build_shop_call(),
        build_shop_call("drop"),
        build_shop_call("--x", "refund"),
        build_shop_call("ECHO"),
        build_shop_call("echo refund"),
    ]
    for result in collect_tool_results(tab, model, *calls):
        assert "must be one of: echo, env," in result
    assert {(row["state"], row["decided_by"]) for row in tab.query_rows("approval")[-5:]} == {
        ("denied", "panel")
    }


def test_mutating_subcommand_is_denied_in_read_only_and_needs_approval_in_auto(tab, model, project):
    tab.post("change", mode="read-only")
    denied_result, read_result = collect_tool_results(
        tab, model, build_shop_call("refund"), build_shop_call("echo", "x")
    )
    assert ("read-only" in denied_result, read_result) == (True, "<x>")
    tab.post("change", mode="auto")
    assert (
        "denied"
        in collect_tool_results(
            tab, model, build_shop_call("order", "-v", "show"), decision="deny"
        )[0]
    )
    assert not (project / "done").exists()
    tab.send(
        model.add_script(build_shop_call("order", "show"), build_shop_call("refund", "order 7"))
    )
    assert tab.wait_for_approval()["detail"] == "shop refund 'order 7'"
    tab.wait_until_idle("allow")
    assert (project / "done").read_text().splitlines() == [
        f"c-1001 {SECRET} order show",
        f"c-1001 {SECRET} refund order 7",
    ]


def test_agent_cannot_read_or_override_secrets_and_values(panel, model, project, tmp_path):
    load_shop_profile(panel, tmp_path / "open", "open", 'tools = ["bash", "read"]')
    tab = start_profile_session(panel, "open", project=str(project), CUSTOMER="c-2002")
    prompt = model.add_script(
        build_bash_call(f"env; ls {panel.data_directory}/profiles; export CUSTOMER=other"),
        build_call("read", path=str(panel.data_directory / "panel.sqlite3")),
        build_shop_call("refund", "CUSTOMER=other", env={"CUSTOMER": "other"}, CUSTOMER="other"),
    )
    tab.run(prompt, "allow")
    assert (project / "done").read_text() == f"c-2002 {SECRET} refund CUSTOMER=other\n"
    assert "No such file" in model.get_tool_results(prompt)[0]
    model_visible_text = (
        json.dumps(model.get_requests(prompt)[-1], default=str) + tab.history.read_text()
    )
    assert SECRET not in model_visible_text
    assert "c-2002" not in model_visible_text


def test_tool_environment_is_restricted_and_printed_secret_is_masked(tab, model, project):
    environment = dict(
        line.split("=", 1)
        for line in collect_tool_results(tab, model, build_shop_call("env"))[0].splitlines()
    )
    assert set(environment) - {"PWD", "SHLVL", "_"} == {
        *("PATH", "LANG", "HOME", "SHOP_TOKEN", "CUSTOMER"),
        *("PILOTHOUSE_PROJECT", "PILOTHOUSE_SESSION", "PILOTHOUSE_STATE"),
    }
    assert (environment["PILOTHOUSE_PROJECT"], environment["PILOTHOUSE_SESSION"]) == (
        str(project),
        tab.id,
    )
    assert SECRET not in f"{environment}{tab.text}{tab.panel.get('/profiles/shop/').text}"


def test_tool_failures_are_reported_to_the_model(tab, model):
    expected = [
        (build_shop_call("fail"), "No such order\n\nThe tool exited with code 3"),
        (build_shop_call("echo", "a\0b"), "NUL"),
        (build_shop_call("echo", *"x" * 1000), "1,000 arguments"),
        (build_call("missing", args=["x"]), "missing or not executable"),
        (build_call("windows", args=["x"]), "did not start"),
        (build_call("no_secret", args=["echo"]), "needs UNSET"),
    ]
    results = collect_tool_results(tab, model, *(call for call, _ in expected))
    assert [
        text for (_, fragment), text in zip(expected, results, strict=True) if fragment not in text
    ] == []


def test_output_limit_terminates_the_tool_without_leaking_a_partial_secret(tab, model):
    (result,) = collect_tool_results(tab, model, build_shop_call("flood"))
    assert "printed more than 2 KB" in result
    assert len(result) < 2200
    assert SECRET[:4] not in result


def test_timeout_terminates_the_tool_and_its_descendants(tab, model, project):
    (result,) = collect_tool_results(tab, model, build_call("short_timeout", args=["hang"]))
    assert result.startswith("started")
    assert "more than 1 seconds" in result
    assert not psutil.pid_exists(wait_for_detached_pid(project))


def test_detached_process_neither_blocks_nor_outlives_the_call(tab, model, project):
    assert collect_tool_results(tab, model, build_shop_call("leave")) == ["started\n"]
    assert not psutil.pid_exists(wait_for_detached_pid(project))


def test_stop_terminates_the_process_tree(tab, model, project):
    tab.send(model.add_script(build_shop_call("hang")))
    process = psutil.Process(wait_for_detached_pid(project))
    tab.post("stop")
    tab.wait_until_idle()
    assert not is_alive(process)
    assert tab.query_rows("approval")[-1]["outcome"] == "stopped"


def test_tool_is_terminated_when_the_panel_is_killed(start_panel, model, project, tmp_path):
    load_shop_profile(panel := start_panel(), tmp_path / "shop")
    start_profile_session(panel, "shop", project=str(project), CUSTOMER="c").send(
        model.add_script(build_shop_call("hang"))
    )
    process = psutil.Process(wait_for_detached_pid(project))
    panel.stop(signal.SIGKILL)
    wait_until(lambda: not is_alive(process))


def test_profile_without_bash_has_no_shell_access(tab, model, project):
    calls = build_bash_call("touch x"), build_call("bash_outside_sandbox", command="touch x")
    tab.run(prompt := model.add_script(*calls, build_call("write", path="x", content="")))
    tool_names = {tool["function"]["name"] for tool in model.get_requests(prompt)[0]["tools"]}
    assert tool_names == {"shop", "short_timeout", "missing", "windows", "no_secret"}
    assert all("not found" in result for result in model.get_tool_results(prompt))
    assert "does not have the tool bash" in tab.run("!touch x").text
    assert list(project.iterdir()) == []


def test_program_writable_by_the_session_is_not_run(panel, model, project, tmp_path):
    write_files(project, {"tool.sh": "touch ran"})
    tool = f'run = ["sh", "{project}/tool.sh"]\ndescription = "x"\nread = ["go"]'
    write_files(tmp_path / "writable", {"profile.toml": f"[commands.writable]\n{tool}"})
    load_profile(panel, tmp_path / "writable")
    tab = start_profile_session(panel, "writable", project=str(project))
    assert (
        "this session can change"
        in collect_tool_results(tab, model, build_call("writable", args=["go"]))[0]
    )


def test_rule_matches_only_its_subcommand(panel, model, project, shop_profile):
    tab = start_profile_session(panel, "shop", project=str(project), CUSTOMER="c")
    tab.send(
        model.add_script(
            build_shop_call("refund", "1"), build_shop_call("refund", "2"), build_shop_call("order")
        )
    )
    tab.decide_approval("session", pattern="shop refund")
    wait_until(lambda: [row["target"] for row in tab.list_pending_approvals()] == ["shop order"])
    tab.wait_until_idle("deny")
    assert len((project / "done").read_text().splitlines()) == 2
