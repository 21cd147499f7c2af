"""A card ignores input after it appears or moves."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page, wait_until_cards_are_enabled
from tests.support.model import build_bash_call

pytestmark = pytest.mark.click_guard

# Each input follows the move in the same task, so the test does not depend on the machine's speed.
MOVE_AND_COUNT_REQUESTS = """(move) => {
  let requestCount = 0;
  document.addEventListener("htmx:beforeRequest", () => (requestCount += 1));
  const card = [...document.querySelectorAll(".approval")].at(-1);
  if (move === "removal") document.querySelector("#needs article").remove();
  if (move === "text") card.before(Object.assign(document.createElement("p"), { textContent: "x" }));
  if (move === "resize") card.parentElement.style.width = "300px";
  card.querySelector("[value=allow]").click();
  card.dispatchEvent(new KeyboardEvent("keydown", { key: "a", bubbles: true }));
  return requestCount;
}"""  # noqa: E501


def request_approval(panel, model, project, file_name):
    tab = panel.open_session(project, "ask")
    tab.send(model.add_script(build_bash_call(f"touch {file_name}")))
    tab.wait_for_approval()
    return tab


@pytest.fixture
def waiting_tabs(panel, model, project):
    tabs = [request_approval(panel, model, project, name) for name in ("first", "second")]
    yield tabs
    for tab in tabs:
        tab.post("stop")
        tab.wait_until_idle("deny")


def test_moved_card_ignores_clicks_and_shortcuts(page, panel, waiting_tabs):
    session_path = waiting_tabs[0].path
    for path, move in (
        ("/needs-you/", "removal"),
        (session_path, "text"),
        (session_path, "resize"),
    ):
        open_page(page, panel, path)
        wait_until_cards_are_enabled(page)
        assert page.evaluate(MOVE_AND_COUNT_REQUESTS, move) == 0, move
    assert all(tab.list_pending_approvals() for tab in waiting_tabs)


def test_second_press_does_not_allow_the_card_that_moved_under_it(
    page, panel, project, waiting_tabs
):
    open_page(page, panel, "/needs-you/")
    buttons = page.get_by_role("button", name="Allow", exact=True)
    # The press is dispatched as soon as the first card leaves, and released after the guard ends.
    page.evaluate("""new MutationObserver(() => document.querySelector("[value=allow]")
      ?.dispatchEvent(new PointerEvent("pointerdown", { bubbles: true })))
      .observe(document.getElementById("needs"), { childList: true })""")
    buttons.first.click()
    expect(buttons).to_have_count(1)
    wait_until_cards_are_enabled(page)
    buttons.dispatch_event("click", {"detail": 1})
    assert page.locator(".htmx-request").count() == 0
    assert sum(len(tab.list_pending_approvals()) for tab in waiting_tabs) == 1
    buttons.click()
    expect(buttons).to_have_count(0)
    for tab in waiting_tabs:
        tab.wait_until_idle()
    assert {file.name for file in project.iterdir()} == {"first", "second"}
