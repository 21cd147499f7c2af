"""The main workflow of a new owner, from setup to the first session."""

import re
import signal
import time

import pytest
from playwright.sync_api import expect

from runtime_manager.broker.scripted_model import Reply
from tests.support.browser import (
    open_page,
    select_model,
    send_message,
    wait_until_cards_are_enabled,
    wait_until_idle,
)
from tests.support.model import KEY, build_bash_call, build_call, build_edit_call, build_slow_reply
from tests.support.waiting import is_alive, wait_until

PASSWORD = "tide tables at dawn"


def test_first_session_from_empty_data_directory_to_crash_recovery(
    page, create_panel, model, project
):
    panel = create_panel(runtime=False, idle_minutes=0.04).start()
    (project / "app.py").write_bytes(b"\xef\xbb\xbfname = 'old'\r\nprint(name)\r\n")
    (project / "app.py").chmod(0o750)
    items = page.locator("#items")

    # The sign-in link is single-use. Later sign-ins use the password.
    page.goto(panel.link)
    page.get_by_label("New password", exact=True).fill(PASSWORD)
    page.get_by_label("New password confirmation").fill(PASSWORD)
    page.get_by_role("button", name="Save password").click()
    expect(page.get_by_role("progressbar")).to_be_visible()
    page.get_by_role("button", name="Sign out").click()
    page.goto(panel.link)
    expect(page.get_by_role("alert")).to_contain_text("has been used")
    page.get_by_label("Password").fill(PASSWORD)
    page.get_by_role("button", name="Sign in").click()

    # The setup checklist.
    expect(page.get_by_text("Pi 1.12.0 is installed")).to_be_visible(timeout=300_000)
    page.get_by_role("link", name="Add a channel").click()
    page.get_by_label("Name", exact=True).fill("mock")
    page.get_by_label("Base URL").fill(f" {model.url}/chat/completions ")
    expect(page.get_by_text("Requests go to")).to_contain_text(f"{model.url}/chat/completions.")
    page.get_by_label("Key", exact=True).fill(KEY)
    page.get_by_label("Model ids").fill("alpha, beta")
    page.get_by_role("button", name="Save", exact=True).click()
    page.get_by_role("button", name="Sync").click()
    expect(page.get_by_text("Pi has 2 models")).to_be_visible()
    page.get_by_role("link", name="Choose a project").click()
    page.get_by_label("Project folder").fill(str(project))
    page.get_by_role("button", name="Start a session here").click()

    # A streamed reply.
    reply = Reply("It **prints**:\n\n```python\nprint(name)\n```", thinking="Let me look.")
    send_message(page, model.add_script(reply, prompt="What does app.py do?"))
    expect(items.locator(".reply strong")).to_have_text("prints")
    expect(items.locator(".code .f")).to_have_text("print")
    expect(items.locator(".thinking")).to_contain_text("Let me look.")
    expect(page).to_have_title("What does app.py do? · Pilothouse")
    expect(page.get_by_label("Mode", exact=True)).to_have_value("read-only")
    wait_until_idle(page)
    page.get_by_label("Mode", exact=True).select_option("ask")
    expect(page.locator("#status")).to_have_attribute("data-mode", "ask")

    # A denied write.
    send_message(
        page,
        denied_prompt := model.add_script(
            build_call("write", path="new/notes.txt", content="hello\n")
        ),
    )
    expect(page.locator(".approval .added")).to_have_text("hello")
    page.get_by_label("Reason to deny").fill("Not in this folder")
    wait_until_cards_are_enabled(page)
    page.get_by_label("Reason to deny").press("Enter")
    expect(items.locator(".call.denied")).to_contain_text("new/notes.txt")
    wait_until_idle(page)
    assert "Not in this folder" in model.get_tool_results(denied_prompt)[0]
    assert not (project / "new").exists()

    # An allowed edit, whose card survives a reload.
    send_message(page, model.add_script(build_edit_call("app.py", "'old'", "'new'")))
    expect(page.locator(".approval .added")).to_contain_text("name = 'new'")
    page.reload()
    page.get_by_role("button", name="Allow", exact=True).click()
    wait_until_idle(page)
    assert (project / "app.py").read_bytes() == b"\xef\xbb\xbfname = 'new'\r\nprint(name)\r\n"
    assert (project / "app.py").stat().st_mode & 0o777 == 0o750

    # A command, its live output, and Stop.
    send_message(
        page,
        model.add_script(
            build_bash_call("echo $((6 * 7))"),
            build_bash_call("echo begun; setsid sleep 987 & wait"),
        ),
    )
    page.get_by_role("button", name="Allow", exact=True).click()
    expect(page.locator(".approval .exact")).to_contain_text("sleep 987")
    items.locator(".call.done", has_text="echo").locator("summary").click()
    expect(items.locator(".output")).to_have_text("42")
    page.get_by_role("button", name="Allow", exact=True).click()
    expect(items.locator(".call.running .log")).to_have_text("begun")
    sleep_processes = panel.find_descendants("sleep 987")
    page.get_by_role("button", name="Stop").click()
    expect(items.locator(".notice")).to_have_text("Stopped")
    expect(items.locator(".call.stopped")).to_have_count(1)
    items.locator(".call.stopped summary").click()
    expect(items.locator(".call.stopped .output")).to_have_text("begun")
    assert sleep_processes
    assert not any(map(is_alive, sleep_processes))
    wait_until_idle(page)

    # A reload in mid-stream, on the other model.
    select_model(page, "mock/beta")
    expect(page.locator("#status")).to_have_attribute("data-model", "mock/beta")
    send_message(page, streamed_prompt := model.add_script(build_slow_reply(150)))
    expect(items).to_contain_text("word010")
    page.reload()
    expect(items.locator(".reply").last).to_have_text(build_slow_reply(150).text.strip())
    assert [request["model"] for request in model.get_requests(streamed_prompt)] == ["beta"]

    # The idle worker is evicted, and the next prompt resumes the history.
    wait_until(lambda: not panel.find_workers())
    send_message(page, resumed_prompt := model.add_script(build_slow_reply(2000)))
    expect(items.locator(".reply").last).to_contain_text("word160")
    assert "What does app.py do?" in str(model.get_requests(resumed_prompt)[0]["messages"])

    # The panel is killed in mid-stream, and the open page recovers without a reload.
    old_processes = panel.find_descendants()
    panel.stop(signal.SIGKILL)
    expect(page.locator("#offline")).to_be_visible()
    panel.start()
    expect(items.locator(".notice").last).to_contain_text("Interrupted")
    expect(items.locator(".reply").last).to_contain_text("word030")
    assert not any(map(is_alive, old_processes))
    page.get_by_role("button", name="Continue").click()
    expect(items.locator(".reply").last).to_have_text("Done.")
    assert len(model.get_requests(resumed_prompt)) == 1
    expect(page).to_have_title("What does app.py do? · Pilothouse")
    assert not (panel.home / ".pi").exists()
    assert "Traceback" not in panel.log.read_text()


def test_tour_fixes_the_sample_project_without_a_key(page, create_panel):
    panel = create_panel().start().sign_in()
    open_page(page, panel).get_by_role("button", name="Take the tour").click()
    expect(page.locator("#heading")).to_contain_text("Scripted")
    page.get_by_role("button", name="Send").click()
    page.locator(".approval", has_text="tides.py").get_by_role("button", name="Allow").click()
    page.locator(".approval", has_text="unittest").get_by_role("button", name="Allow").click()
    expect(page.locator("#items")).to_contain_text("Both tests pass")
    expect(page.locator(".call .state")).to_have_text([re.compile("Done")] * 3)
    assert "charted + tide" in (panel.data_directory / "projects/tides/tides.py").read_text()


@pytest.mark.click_guard
def test_double_click_decides_only_one_approval(page, panel, model, project):
    tab = panel.open_session(project, "ask")
    page.clock.install()
    open_page(page, panel, tab.path)
    send_message(
        page,
        model.add_script(
            Reply(calls=build_bash_call("touch one").calls + build_bash_call("touch two").calls)
        ),
    )
    allow = page.get_by_role("button", name="Allow", exact=True)
    expect(page.locator("#activity")).to_have_text("Waiting for your answer")
    allow.hover()
    page.clock.pause_at(time.time() + 2)  # Freeze the time between the two clicks.
    page.clock.run_for(1000)  # The first card's guard ends.
    allow.click()
    expect(page.locator(".approval")).to_contain_text("touch two")
    allow.click(force=True)
    assert tab.decide_approval("deny").status_code == 204
    tab.wait_until_idle()
    assert [file.name for file in project.iterdir()] == ["one"]
