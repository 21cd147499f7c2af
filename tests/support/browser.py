"""Playwright helpers for the panel's pages."""

import shutil

from playwright.sync_api import expect

LAUNCH_OPTIONS = {
    "executable_path": shutil.which("chromium"),
    "args": ["--disable-background-networking", "--disable-component-update", "--disable-quic"],
}

# A card can move between Playwright's check that its button is enabled and the click, which the
# click guard then ignores. Like a user, a test clicks again.
REPEAT_IGNORED_CLICKS = """
let isIgnored;
addEventListener("click", ({ target }) => {
  isIgnored = true;
  setTimeout(() => isIgnored && setTimeout(() => target.click(), 600));
}, true);
document.addEventListener("click", () => (isIgnored = false), true);
"""


def open_page(page, panel, path="/"):
    """Navigate to `path` with the session cookies from `panel.sign_in`."""
    cookies = panel.http.cookies.items()
    page.context.add_cookies(
        [{"name": name, "value": value, "url": panel.url} for name, value in cookies]
    )
    page.goto(panel.url + path)
    return page


def send_message(page, text):
    page.get_by_label("Message", exact=True).fill(text)
    page.get_by_label("Message", exact=True).press("Enter")
    expect(page.get_by_label("Message", exact=True)).to_have_value("")


def select_model(page, reference):
    page.locator("#model").click()
    page.locator(f'#model-picker [data-reference="{reference}"]').click()
    expect(page.locator("#status")).to_have_attribute("data-model", reference)


def wait_until_cards_are_enabled(page):
    """Unlike a click, a key press does not wait for the click guard."""
    page.locator("body").dispatch_event("pointerover")  # The guard checks positions at once.
    expect(page.locator('button[aria-disabled="true"]')).to_have_count(0)


def wait_until_idle(page):
    expect(page.locator("#status")).to_have_attribute("data-busy", "")
