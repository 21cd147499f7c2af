"""The profile editor."""

import re

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message
from tests.support.model import build_call
from tests.support.profiles import EXAMPLES


def get_profile(panel, name):
    with panel.open_api_client() as api:
        return api.get(f"/profiles/{name}").json()


def click_save(page):
    page.get_by_role("button", name="Save", exact=True).click()


def test_unedited_save_preserves_profile_and_reload_restores_it(page, panel):
    open_page(page, panel, "/profiles/")
    page.get_by_label("Load a folder").fill(str(EXAMPLES / "crm"))
    page.get_by_role("button", name="Load", exact=True).click()
    page.get_by_role("link", name="crm", exact=True).click()
    loaded = get_profile(panel, "crm")
    click_save(page)
    expect(page.get_by_text("Saved.")).to_be_visible()
    assert get_profile(panel, "crm") == loaded

    page.get_by_label("Layer 2").fill("")
    click_save(page)
    expect(page.get_by_label("Layer 3")).to_have_count(0)
    assert get_profile(panel, "crm")["instructions"] == loaded["instructions"][:1]
    page.get_by_role("button", name="Load again").click()
    expect(page.get_by_text("crm was loaded")).to_be_visible()
    assert get_profile(panel, "crm") == loaded

    page.goto(f"{panel.url}/profiles/crm/")
    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_role("button", name="Remove").click()
    expect(page.get_by_text("No profiles yet")).to_be_visible()


def test_profile_is_created_after_validation_error_and_used(page, isolated_panel, model):
    panel = isolated_panel
    open_page(page, panel, "/profiles/")
    page.get_by_role("link", name="New profile").click()
    page.get_by_text("Add a command tool").click()
    field_values = {
        "Small letters": "Help desk",
        "Layer 1": "Be brief.",
        "Tool name": "shop",
        re.compile("^Program"): "sh -c 'echo $0 for $CUSTOMER with ${#TOKEN}'",
        "What it is for": "The shop.",
        "Subcommands that only read": "orders, order show",
        "Secrets": "TOKEN",
        "Values of the session": "CUSTOMER",
    }
    for label, text in field_values.items():
        page.get_by_label(label).fill(text)
    click_save(page)
    expect(page.get_by_text("name is not valid")).to_be_visible()
    for label, text in field_values.items():
        expect(page.get_by_label(label).first).to_have_value(text)
    page.get_by_label("Small letters").fill("desk")
    click_save(page)
    page.get_by_label("TOKEN").fill("fake-token")
    click_save(page)
    expect(page.get_by_label("TOKEN")).to_have_attribute("placeholder", "Saved")
    click_save(page)  # A blank field keeps the secret.

    page.goto(f"{panel.url}/profiles/")
    page.get_by_label("CUSTOMER").fill("c-7")
    page.locator("form", has_text="desk").get_by_role("button", name="Start a session").click()
    send_message(page, prompt := model.add_script(build_call("shop", args=["orders"]), "All told."))
    expect(page.get_by_text("All told.")).to_be_visible()
    assert model.get_tool_results(prompt) == ["orders for c-7 with 10\n"]
