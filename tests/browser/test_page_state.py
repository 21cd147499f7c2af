"""Messages are in view, and a page that was loaded before a change does not act on old state."""

import pytest
from filelock import FileLock
from playwright.sync_api import expect

from runtime_manager.runtime.jobs import Job
from tests.support.browser import open_page
from tests.support.histories import build_conversation, build_history, import_history


def test_limit_messages_are_in_view_in_long_session(page, panel):
    tab, _ = import_history(panel, build_history(build_conversation(*["text"] * 38)))
    open_page(page, panel, tab.path)
    for label, text, expected_message in [
        ("Spending limit", "5 USD", "The spending limit is $5.00."),
        ("Token limit", "2M", "The token limit is 2,000,000."),
        ("Spending limit", "7 €", "€ is another currency"),
    ]:
        page.get_by_label("Session menu").click()
        page.get_by_label(label).fill(text)
        page.get_by_label(label).press("Enter")
        expect(page.get_by_text(expected_message)).to_be_in_viewport(ratio=1)
    assert (tab.session_row["spending_limit"], tab.session_row["token_limit"]) == (5, 2_000_000)
    page.get_by_label("Close the message").click()
    expect(page.locator("#messages")).to_have_count(0)


def test_saving_removed_channel_shows_error_in_view_and_keeps_form(page, panel, model):
    panel.add_channel(model.url, "gone", action="save")
    page.set_viewport_size({"width": 390, "height": 600})
    open_page(page, panel, "/channels/gone/edit/")
    panel.post("/channels/gone/remove/")
    page.get_by_label("Base URL").fill(f"{model.url}/typed")
    page.get_by_label("Base URL").press("Enter")
    expect(page.get_by_text("“gone” has been removed")).to_be_in_viewport(ratio=1)
    expect(page.locator("#sidebar")).to_have_count(1)
    expect(page.get_by_label("Base URL")).to_have_value(f"{model.url}/typed")
    assert not panel.query("SELECT 1 FROM runtime_manager_modelchannel WHERE name = 'gone'")


@pytest.mark.parametrize("path", ["/approvals/99999/answer/", "/dialogs/99999/"])
def test_htmx_request_for_missing_object_gets_plain_message(panel, path):
    response = panel.post(path)
    assert response.status_code == 404
    assert response.headers["Content-Type"].startswith("text/plain")
    assert response.text.startswith("That no longer exists.")


def test_open_session_and_picker_follow_sync_by_another_process(page, panel, model, project):
    panel.add_channel(model.url, "old")
    open_page(page, panel, panel.open_session(project, model="old/alpha").path)
    page.locator("#model").click()
    expect(page.locator('[data-reference="old/alpha"]')).to_be_visible()
    panel.post("/channels/old/remove/")
    panel.add_channel(model.url, "fresh", action="save")
    panel.run_cli("channel", "sync")
    expect(page.locator('[data-reference="fresh/alpha"]')).to_be_visible()
    expect(page.locator('[data-reference="old/alpha"]')).to_have_count(0)
    expect(page.locator("#problem")).to_contain_text("not in any synced channel")


def test_rollback_from_stale_page_never_activates_another_version(panel):
    def roll_back(version):
        panel.post("/runtime/rollback/", htmx=False, version=version)
        return panel.open_api_client().get("/runtime").json()

    assert roll_back("1.12.0")["active"] == "1.12.0"
    assert "no longer the previous" in panel.post("/runtime/rollback/", version="1.0.0").text
    assert [roll_back("1.11.0")["active"] for _ in range(2)] == ["1.11.0"] * 2
    assert roll_back("1.12.0")["active"] == "1.12.0"


def test_first_install_keeps_tour_click_and_claims_no_missing_sandbox(page, isolated_panel):
    panel = isolated_panel
    runtime_directory = panel.data_directory / "runtime"
    state_file, lock = runtime_directory / "state.json", FileLock(runtime_directory / "manage.lock")
    installed_state = state_file.read_text()

    def simulate_install_start():
        lock.acquire()
        state_file.unlink()
        (runtime_directory / "job.json").write_text(Job(title="Pi", pid=0).model_dump_json())

    def simulate_install_end():
        state_file.write_text(installed_state)
        lock.release()

    # The installation ends between the press of the button and its release.
    simulate_install_start()
    open_page(page, panel, "/setup/")
    page.get_by_role("button", name="Take the tour").hover()
    page.mouse.down()
    simulate_install_end()
    expect(page.get_by_text("Pi 1.12.0 is installed")).to_be_visible()
    page.mouse.up()
    expect(page.get_by_text("This is the scripted tour")).to_be_visible()

    simulate_install_start()
    page.reload()
    expect(page.locator("#runtime-notice")).to_contain_text("Pi is being installed")
    expect(page.locator("#no-sandbox")).to_have_count(0)
    assert "There is no sandbox" not in panel.get("/projects/1/").text
    simulate_install_end()
    expect(page.locator("#runtime-notice")).to_be_empty()
    expect(page.locator('[name="mode"] option[value="auto"]')).to_have_count(1)
