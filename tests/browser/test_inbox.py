"""The inbox pages."""

import pytest
from playwright.sync_api import expect

from tests.support.accessibility import (
    AXE_SCRIPT,
    FIND_OVERFLOWING_ELEMENTS,
    FIND_SERIOUS_VIOLATIONS,
    LONG_WORD,
)
from tests.support.browser import open_page
from tests.support.inbox import EXAMPLE, HARLOW, open_inbox_client, wrap_draft
from tests.support.model import build_call


@pytest.fixture
def inbox(tmp_path_factory):
    with open_inbox_client(tmp_path_factory.mktemp("inbox")) as client:
        yield client


def test_uploaded_mail_produces_an_editable_draft_with_sources(page, inbox):
    offer = wrap_draft("6 x CY-080 at €612.75, and €25 for packing.")
    inbox.model.scripts[False, "Price of cylinders"] = [
        build_call("erp", args=["part", "CY-080"]),
        offer,
    ]
    open_page(page, inbox.panel, "/inbox/")
    page.get_by_label("Upload .eml files").set_input_files(EXAMPLE / "mail/5-stranger.eml")
    page.get_by_role("button", name="Upload", exact=True).click()
    page.get_by_role("link", name="Needs a customer").click()
    page.get_by_label("Customer", exact=True).select_option(label="Talbach Landtechnik (C-1003)")
    page.get_by_role("button", name="Open a case").click()

    expect(page.get_by_text("No source for: 25.")).to_be_visible()
    page.get_by_role("link", name="612.75").click()
    expect(page.locator(".sources li:target")).to_be_visible()
    expect(page.locator(".sources li:target")).to_contain_text("The tool erp")
    page.locator(".sources li:target a").click()
    page.locator(".call summary").click()
    expect(page.get_by_text('"net_price": "612.75"')).to_be_visible()
    page.go_back()

    page.get_by_text("Edit", exact=True).click()
    editor = page.get_by_label("Draft", exact=True)
    editor.fill("6 x CY-080 at €612.75.")
    # The agent's new version arrives while the user is typing.
    mail = inbox.get_mail_row(inbox.api.get("inbox/messages").json()["items"][0])
    inbox.post(f"/inbox/cases/{mail['case_id']}/revise/", wish="Again")
    inbox.wait_for_draft(mail, versions=2)
    expect(editor).to_have_value("6 x CY-080 at €612.75.")
    page.get_by_role("button", name="Save and check").click()
    expect(page.get_by_text("Saved.")).to_be_visible()
    expect(page.locator("mark.figure")).to_have_count(0)
    assert inbox.wait_for_draft(mail, versions=3)["text"] == "6 x CY-080 at €612.75."

    # The page removes the query from its URL as soon as it loads.
    with page.expect_response(f"**/sessions/{inbox.get_session_id(mail)}/?at=*"):
        page.get_by_role("link", name="How it was written").click()
    expect(page.get_by_text("for packing").first).to_be_attached()


def test_every_page_fits_320_px_and_passes_axe_in_both_themes(page, inbox):
    inbox.post(
        "/inbox/customers/new/",
        name=LONG_WORD,
        reference=LONG_WORD[:99],
        senders=f"{LONG_WORD[:60]}.example",
    )
    untrusted_text = f"{LONG_WORD} <img src=x onerror=alert(1)> 999 €"
    steps = (
        build_call("erp", args=["part", "HP-200"]),
        LONG_WORD + wrap_draft(f"{untrusted_text} 1850 €, 5 €"),
    )
    mail = inbox.accept_mail(HARLOW, *steps, text=f"{untrusted_text}\n\n> {LONG_WORD}")
    waiting = inbox.accept_mail(f"{LONG_WORD[:60]}@unknown.example", Subject=untrusted_text)
    draft = inbox.wait_for_draft(mail)
    edit = {"base": draft["current_id"], "text": f"{draft['text']}!", "recipient": HARLOW}
    inbox.post(f"/inbox/drafts/{draft['id']}/", **edit)

    page.set_viewport_size({"width": 320, "height": 700})
    paths = ["", "cases/", "drafts/", "customers/", "customers/1/", "settings/", "../needs-you/"]
    findings = []
    for path in [*paths, f"mail/{waiting['id']}/", f"cases/{mail['case_id']}/"]:
        page.emulate_media(color_scheme="light")
        open_page(page, inbox.panel, f"/inbox/{path}")
        page.evaluate(
            "document.querySelectorAll('details').forEach((element) => (element.open = true))"
        )
        expect(page.locator("img[src=x]")).to_have_count(0)
        page.evaluate(AXE_SCRIPT.read_text())
        violations = page.evaluate(FIND_OVERFLOWING_ELEMENTS) + page.evaluate(
            FIND_SERIOUS_VIOLATIONS
        )
        page.emulate_media(color_scheme="dark")
        violations += page.evaluate(
            FIND_SERIOUS_VIOLATIONS, ["color-contrast", "link-in-text-block"]
        )
        findings += [f"{path}: {violation}" for violation in violations]
    assert not findings, "\n".join(findings)
