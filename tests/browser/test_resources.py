"""Trusting a project's extensions, and answering their dialogs."""

import json

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.extensions import read_rpc_demo
from tests.support.model import build_bash_call
from tests.support.resources import RESOURCE_FILES, get_project_path, write_files


def test_trusted_extension_opens_dialogs_and_is_disabled_when_modified(page, panel, model, project):
    write_files(project, RESOURCE_FILES | read_rpc_demo())
    tab = panel.open_session(project, "ask")
    extensions = open_page(page, panel, get_project_path(tab)).locator("#resource-extensions")
    expect(page.locator("#resources .badge")).to_have_count(0)
    expect(extensions).to_contain_text("rpc-demo.ts")
    extensions.get_by_role("button", name="Trust this code").click()
    expect(extensions.locator(".badge")).to_have_text("On")

    page.goto(panel.url + tab.path)
    send_message(page, "/rpc-editor")
    expect(page.get_by_label("Answer")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Answer")).to_have_value("Line 1\nLine 2\nLine 3")
    expect(page.locator(".widget")).to_contain_text("Loaded and ready.")
    page.get_by_label("Answer").fill("One\nTwo")
    page.get_by_role("button", name="Send the answer").click()
    expect(page.get_by_text("Editor submitted (2 lines)")).to_be_visible()
    wait_until_idle(page)

    send_message(page, model.add_script(build_bash_call("rm -rf nothing")))
    expect(page.locator(".question")).to_contain_text("This is not an approval")
    page.goto(f"{panel.url}/needs-you/")
    page.get_by_role("button", name="Block").click()
    tab.wait_until_idle()
    page.goto(panel.url + tab.path)
    expect(page.get_by_text("Command blocked by user")).to_be_visible()
    expect(page.locator("#meter")).to_contain_text("Turn 2 done")
    page.locator("#draft").fill("/rpc-prefill")
    page.get_by_label("Send", exact=True).click()
    expect(page.locator("#draft")).to_have_value("This text was set by the rpc-demo extension.")

    write_files(project, {".pi/extensions/tide.js": "export default () => {};"})
    send_message(page, "Hello")
    page.get_by_role("button", name="Review").click()
    expect(extensions.locator(".badge")).to_have_text("Changed, so off")


def test_session_offers_resources_and_names_a_missing_secret(page, panel, model, project):
    server = {"url": "https://docs.invalid/mcp", "headers": {"Authorization": "${DOCS_TOKEN}"}}
    write_files(project, RESOURCE_FILES | {".mcp.json": json.dumps({"servers": {"docs": server}})})
    tab = panel.open_session(project)
    offer = open_page(page, panel, tab.path).locator("#resource-offer")
    expect(offer).to_contain_text("docs: https://docs.invalid/mcp")
    offer.get_by_role("button", name="Trust and turn on").click()
    expect(offer).to_contain_text("needs the secret DOCS_TOKEN, which is not saved")
    tab.run("Hello")
    assert "CANARY-context" in str(model.requests[-1]["messages"][0])
    offer.get_by_role("link", name="Set it up").click()
    page.get_by_label("Value of DOCS_TOKEN").fill("CANARY-token")
    page.get_by_role("button", name="Save and give it").click()
    expect(page.locator("#resource-mcp")).to_contain_text("docs gets the secret DOCS_TOKEN")
    page.get_by_role("link", name="resources for all projects").click()
    expect(page.locator("#secrets")).to_contain_text(f"DOCS_TOKEN {project.name}")
