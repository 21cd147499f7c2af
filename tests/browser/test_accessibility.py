"""Accessibility, narrow viewports, the command palette, shortcuts and the web app manifest."""

import pytest
from playwright.sync_api import expect

from tests.support.accessibility import (
    AXE_SCRIPT,
    FIND_OVERFLOWING_ELEMENTS,
    FIND_SERIOUS_VIOLATIONS,
    LONG_WORD,
)
from tests.support.browser import open_page
from tests.support.model import build_bash_call, build_call

# A path, followed by the selectors to click before the check. Add an entry for each new page.
PAGES = [
    ("{session}", ".fold", ".call summary"),
    ("{session}", "[popovertarget=menu]"),
    ("{waiting}",),
    ("/approvals/{approval}/",),
    ("/needs-you/",),
    ("/setup/", "#drawer"),
    ("/setup/", "#drawer", "#open-palette"),
    ("/setup/",),
    ("/projects/",),
    ("/projects/{project}/",),
    ("/history/",),
    ("/history/?q=long",),
    ("/usage/", "summary"),
    ("/channels/",),
    ("/channels/new/",),
    ("/channels/mock/edit/",),
    ("/runtime/",),
    ("/audit/",),
    ("/profiles/",),
    ("/profiles/+new/",),
    ("/tokens/",),
    ("/settings/",),
    ("/password/",),
    ("/sign-in/",),
    ("/no-such-page/",),
]


def create_sessions(panel, model, tmp_path_factory):
    """Create a finished and a waiting session, and return the values for the paths in PAGES."""
    project = tmp_path_factory.mktemp(LONG_WORD[:30])
    reply = f"{LONG_WORD} [link](/)\n\n```python\nx = '{LONG_WORD}'  # 1\n```\n\n"
    reply += f"|a|b|\n|-|-|\n|{LONG_WORD}|2|"
    steps = (
        build_call("write", path=LONG_WORD, content=LONG_WORD),
        build_bash_call(f"echo {LONG_WORD}; false"),
        reply,
    )
    finished = panel.open_session(project, "ask").run(
        model.add_script(*steps, prompt=LONG_WORD), "allow"
    )
    waiting = panel.open_session(project, "ask")
    waiting.send(model.add_script(build_bash_call(f"touch {LONG_WORD}"), prompt="Waiting one"))
    return {
        "session": finished.path,
        "waiting": waiting.path,
        "approval": waiting.wait_for_approval()["id"],
        "project": finished.session_row["project_id"],
    }


@pytest.fixture(scope="module")
def path_values(panel, model, tmp_path_factory):
    return create_sessions(panel, model, tmp_path_factory)


def test_every_page_fits_320_px_and_passes_axe_in_both_themes(page, panel, path_values):
    page.set_viewport_size({"width": 320, "height": 700})
    findings = []
    for path, *clicks in PAGES:
        page.emulate_media(color_scheme="light")
        open_page(page, panel, path.format(**path_values))
        for selector in clicks:
            page.locator(selector).first.click()
        page.evaluate(AXE_SCRIPT.read_text())
        violations = page.evaluate(FIND_OVERFLOWING_ELEMENTS) + page.evaluate(
            FIND_SERIOUS_VIOLATIONS
        )
        page.emulate_media(color_scheme="dark")  # The theme affects only colours.
        violations += page.evaluate(
            FIND_SERIOUS_VIOLATIONS, ["color-contrast", "link-in-text-block"]
        )
        findings += [f"{path} {clicks}: {violation}" for violation in violations]
    assert not findings, "\n".join(findings)


def test_html_export_fits_320_px_and_passes_axe(page, panel, path_values, tmp_path):
    (file := tmp_path / "export.html").write_bytes(
        panel.get(f"{path_values['session']}export.html").content
    )
    page.set_viewport_size({"width": 320, "height": 700})
    page.goto(file.as_uri())
    page.evaluate(
        "document.querySelectorAll('details').forEach((element) => (element.open = true))"
    )
    expect(page.get_by_role("table")).to_be_visible()
    page.evaluate(AXE_SCRIPT.read_text())
    for theme in ("light", "dark"):
        page.emulate_media(color_scheme=theme)
        assert (
            page.evaluate(FIND_OVERFLOWING_ELEMENTS) + page.evaluate(FIND_SERIOUS_VIOLATIONS) == []
        )


def test_palette_and_shortcuts_work_with_keyboard_only(
    page, isolated_panel, model, tmp_path_factory
):
    def press_and_wait_for_url(keys, expected_path):
        page.keyboard.press(keys)
        page.wait_for_url(f"**{expected_path}")

    def search_palette(query, expected_text):
        page.keyboard.press("Control+k")
        page.keyboard.type(query)
        expect(page.locator("#palette [aria-selected=true]")).to_contain_text(expected_text)

    path_values = create_sessions(isolated_panel, model, tmp_path_factory)
    open_page(page, isolated_panel, path_values["waiting"])
    page.keyboard.press("Alt+a")
    expect(page.locator(".approval")).to_be_focused()
    page.keyboard.press("Control+.")
    expect(page.locator("#items")).to_contain_text("Stopped")
    page.keyboard.press("Alt+m")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    press_and_wait_for_url("Alt+j", path_values["session"])
    search_palette("rename", "Rename")
    for key in ("Enter", "Tab"):
        page.keyboard.press(key)
    expect(page.get_by_label("Title")).to_be_focused()
    press_and_wait_for_url("Alt+k", path_values["waiting"])
    press_and_wait_for_url("Alt+y", "/needs-you/")
    search_palette("usage", "Usage")
    press_and_wait_for_url("Enter", "/usage/")
    search_palette("echo", "echo")
    page.keyboard.press("Enter")
    expect(page.locator(".call.failed")).to_be_in_viewport()
    page.wait_for_load_state()
    page.keyboard.press("Alt+n")
    expect(page.get_by_role("heading", level=1)).to_have_text("New session")


def test_web_app_is_installable_in_chromium(page, panel):
    open_page(page, panel, "/history/")
    devtools = page.context.new_cdp_session(page)
    manifest = devtools.send("Page.getAppManifest")
    assert (manifest["errors"], manifest["manifest"]["display"]) == ([], "kStandalone")
    assert all(
        panel.get(icon["src"]).is_success for icon in panel.get(manifest["url"]).json()["icons"]
    )
    errors = devtools.send("Page.getInstallabilityErrors")["installabilityErrors"]
    assert {error["errorId"] for error in errors} <= {"in-incognito"}
