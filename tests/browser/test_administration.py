"""Project removal, scroll restoration, and days in the browser's time zone."""

import re

import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page
from tests.support.histories import build_history, build_message_entry, import_history
from tests.support.resources import RESOURCE_FILES, get_project_path, write_files


def test_missing_project_is_marked_not_offered_and_removable(page, panel, tmp_path):
    (directory := tmp_path / "vanished").mkdir()
    tab = panel.open_session(directory)
    directory.rmdir()
    for path in ("/tokens/", "/profiles/"):
        expect(open_page(page, panel, path).locator(f'[value="{directory}"]')).to_have_count(0)
    assert f"<p>{directory}</p>" not in panel.get("/setup/").text
    open_page(page, panel, "/projects/")
    row = page.locator("main li", has_text="vanished")
    expect(row).to_contain_text("Folder missing")
    expect(row.get_by_role("button", name="New session")).to_have_count(0)
    expect(page.locator("#sessions section", has_text="vanished")).to_contain_text("Folder missing")
    expect(page.get_by_label("New session in vanished")).to_have_count(0)
    page.get_by_role("link", name="Remove vanished").click()
    expect(page.locator("#removal")).to_contain_text("1 session will be archived")
    page.get_by_role("button", name="Remove the project").click()
    expect(page.get_by_text("vanished was removed.")).to_be_in_viewport()
    expect(page.get_by_role("link", name="vanished")).to_have_count(0)
    assert tab.session_row["archived"]


def test_enabling_a_resource_keeps_the_scroll_position(page, panel, project):
    write_files(project, RESOURCE_FILES)
    page.set_viewport_size({"width": 390, "height": 500})
    open_page(page, panel, get_project_path(panel.open_session(project)))
    resource = page.locator("#resource-skills")
    resource.evaluate("element => element.scrollIntoView({block: 'center'})")
    assert page.locator(".scroll").evaluate("element => element.scrollTop") > 200
    expected_top = resource.bounding_box()["y"]
    resource.get_by_role("button", name="Turn on").click()
    expect(resource.locator(".badge")).to_have_text("On")
    page.wait_for_load_state()
    assert resource.bounding_box()["y"] == pytest.approx(expected_top, abs=2)


@pytest.mark.browser_context_args(timezone_id="Asia/Calcutta")
@pytest.mark.parametrize("first_path", ["/usage/", "/audit/?since=2024-03-10"])
def test_first_visit_uses_the_browser_time_zone(page, panel, first_path):
    reply = build_message_entry("assistant", "x") | {"timestamp": "2024-03-09T20:00:00Z"}
    import_history(panel, build_history([reply]))
    open_page(page, panel, first_path)
    expect(page.locator("[data-time-zone]")).to_have_attribute(
        "data-time-zone", re.compile("Asia/(Calcutta|Kolkata)")
    )
    page.get_by_role("link", name="Usage").click()
    page.get_by_role("link", name="All time").click()
    expect(page.get_by_text("The busiest day was 2024-03-10")).to_be_visible()
