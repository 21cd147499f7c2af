"""Choosing the encoding of an attachment, and of a file in the pane."""

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle

CONTENT = b"\xa312.50"


def test_uncertain_encoding_is_chosen_from_previews(page, panel, model, project):
    (project / "price.csv").write_bytes(CONTENT)
    open_page(page, panel, panel.open_session(project, "ask").path)
    file = {"name": "price.csv", "mimeType": "text/csv", "buffer": CONTENT}
    dialog = page.get_by_role("dialog", name="The encoding of price.csv is uncertain")
    page.locator("#picker").set_input_files(file)
    expect(dialog).to_be_visible()
    page.keyboard.press("Escape")
    expect(page.locator("#picker")).to_have_value("")
    expect(page.locator("#attached button")).to_have_count(0)

    page.locator("#picker").set_input_files(file)
    expect(dialog).to_be_visible()
    dialog.get_by_role("button", name="£12.50 Windows-1252").click()
    expect(page.locator("#attached button")).to_have_text(["price.csv"])
    send_message(page, "Price?")
    expect(page.locator(".user .badge")).to_have_text(["price.csv"])
    wait_until_idle(page)
    assert "\\n£12.50\\n</file>" in str(model.requests[-1]["messages"][-1])

    page.locator("[data-pane]:visible").first.click()
    page.get_by_role("link", name="Files", exact=True).click()
    page.get_by_role("link", name="price.csv").click()
    page.get_by_text("The encoding is uncertain.").click()
    page.get_by_role("link", name="£12.50 Windows-1252").click()
    expect(page.locator("#pane code")).to_have_text("£12.50")


def test_each_file_of_one_upload_reports_its_problem(page, panel, project):
    open_page(page, panel, panel.open_session(project).path)
    contents = {"empty.txt": b" ", "program.bin": bytes(range(256)), "notes.txt": b"Notes"}
    page.locator("#picker").set_input_files(
        [
            {"name": name, "mimeType": "text/plain", "buffer": data}
            for name, data in contents.items()
        ]
    )
    expect(page.locator("#attached button")).to_have_text(["notes.txt"])
    expect(page.locator("#toasts p")).to_contain_text(["empty.txt holds no", "program.bin is not"])
