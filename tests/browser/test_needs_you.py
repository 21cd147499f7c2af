"""The Needs you page and browser notifications."""

from aiohttp import web
from playwright.sync_api import expect

from tests.support.browser import open_page, wait_until_cards_are_enabled
from tests.support.model import build_bash_call, build_call
from tests.support.waiting import wait_until


async def reject_request(request):
    return web.json_response({"error": {"message": "No such model"}}, status=400)


def test_cards_appear_live_and_are_decided_by_keyboard(page, panel, model, project):
    open_page(page, panel, "/needs-you/")
    entries = page.locator("#needs article")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    first = panel.open_session(project, "ask")
    first.send(model.add_script(build_bash_call("touch 1"), build_bash_call("touch 2")))
    page.get_by_label("Reason to deny").fill("as I said")
    second = panel.open_session(project, "ask")
    second.send(prompt := model.add_script(build_call("write", path="no", content="x")))
    expect(entries).to_have_count(2)
    expect(entries.first.get_by_label("Reason to deny")).to_have_value("as I said")

    for key in ("Escape", "j", "d"):
        wait_until_cards_are_enabled(page)
        page.keyboard.press(key)
    expect(entries).to_have_count(1)
    second.wait_until_idle()
    assert "denied" in model.get_tool_results(prompt)[0]
    for key in "ajs":  # No entry has the focus at first, so A has no effect.
        page.keyboard.press(key)
    expect(page.get_by_label("Commands that start with")).to_be_visible()
    assert len(first.list_pending_approvals()) == 1
    wait_until_cards_are_enabled(page)
    page.keyboard.press("s")
    expect(page.get_by_text("Nothing needs you")).to_be_visible()
    first.wait_until_idle()
    assert {file.name for file in project.iterdir()} == {"1", "2"}


def test_approvals_and_failures_are_handled_in_a_phone_viewport(page, panel, model, project):
    failed = panel.open_session(project, "ask").run(model.add_script(reject_request))
    dismissed = panel.open_session(project, "ask").run(model.add_script(reject_request))
    waiting = panel.open_session(project, "ask")
    waiting.send(model.add_script(build_bash_call(f"touch made # {'long' * 60}")))
    page.set_viewport_size({"width": 390, "height": 800})
    open_page(page, panel, "/needs-you/")
    entries = page.locator("#needs article")
    expect(entries).to_have_count(3)
    expect(page.locator("#needs")).to_contain_text("No such model")
    assert entries.evaluate_all("all => all.every(e => e.getBoundingClientRect().right <= 390)")
    for index, (tab, button) in enumerate(
        [(waiting, "Allow"), (dismissed, "Dismiss"), (failed, "Continue")]
    ):
        entry = entries.filter(has=page.locator(f'a[href="{tab.path}"]'))
        entry.get_by_role("button", name=button, exact=True).click()
        expect(entries).to_have_count(2 - index)
    waiting.wait_until_idle()
    assert (project / "made").exists()
    wait_until(lambda: [run["state"] for run in failed.query_rows("run")] == ["failed", "finished"])


def test_notifications_are_shown_only_after_opt_in(page, panel, model, project):
    page.context.grant_permissions(["notifications"])
    page.add_init_script(
        """window.titles = [];
        document.hasFocus = () => false;
        ServiceWorkerRegistration.prototype.showNotification = (title) => titles.push(title);"""
    )
    tab = panel.open_session(project, "ask")
    with page.expect_websocket() as websocket_info:
        open_page(page, panel, "/settings/")
    websocket_info.value.wait_for_event("framereceived")
    row = page.locator(f'#sessions a[href="{tab.path}"]')
    for is_enabled in (False, True):
        page.get_by_label("Notify me").set_checked(is_enabled)
        if is_enabled:
            wait_until(lambda: page.evaluate("Object.keys(localStorage).join().includes('notify')"))
        tab.send(model.add_script(build_bash_call("true")))
        expect(row).to_have_attribute("data-status", "needs-you")
        tab.wait_until_idle("allow")
        expect(row).to_have_attribute("data-status", "idle")
    wait_until(lambda: "Finished" in page.evaluate("titles"))
    assert page.evaluate("titles") == ["Needs you", "Finished"]
