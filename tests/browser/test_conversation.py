"""The composer and the actions on messages."""

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.documents import build_image
from tests.support.model import build_bash_call, build_call
from tests.support.waiting import wait_until

DISPATCH_FILE_EVENT = """(field, type) => {
  const data = new DataTransfer();
  data.items.add(new File(["Some words"], `${type}.txt`));
  field.dispatchEvent(type === "paste"
    ? new ClipboardEvent(type, { clipboardData: data, bubbles: true })
    : new DragEvent(type, { dataTransfer: data, bubbles: true }));
}"""


def test_composer_supports_completion_attachments_and_queueing(page, panel, model, project):
    for name in ("a.py", "data.py"):
        (project / name).touch()
    tab = panel.open_session(project, "ask")
    draft = open_page(page, panel, tab.path).locator("#draft")
    options = page.locator("#completions li")
    draft.fill("See @da")
    expect(options).to_have_text(["@data.py"])
    draft.press("Tab")
    expect(draft).to_have_value("See @data.py ")
    draft.fill("See @a.p")
    expect(options).to_have_count(2)
    draft.press("y")  # Enter must not replace a complete name with another completion.
    expect(options).to_have_count(0)
    draft.fill("/comp")
    expect(options).to_contain_text(["/compact"])

    send_message(page, model.add_script(build_bash_call("true")))
    expect(page.locator(".approval")).to_be_visible()
    send_message(page, "Steer this")
    for event_type in ("paste", "drop"):
        draft.evaluate(DISPATCH_FILE_EVENT, event_type)
        expect(page.get_by_label(f"Remove {event_type}.txt")).to_be_visible()
    draft.fill("Then this")
    draft.press("Alt+Enter")
    queued = page.locator(".queued")
    expect(queued.locator(".badge")).to_have_text(["After this step", "After this run"])
    page.keyboard.press("Control+.")
    expect(queued.locator(".badge")).to_have_text(["Not sent", "Not sent"])
    queued.last.get_by_role("button", name="Edit").click()
    expect(draft).to_have_value("Then this")
    expect(page.locator("#attached button")).to_have_text(["paste.txt", "drop.txt"])
    wait_until_idle(page)

    page.locator("#picker").set_input_files(
        {"name": "sea.png", "mimeType": "image/png", "buffer": build_image()}
    )
    expect(page.get_by_text("This model takes no images")).to_be_visible()
    page.once("dialog", lambda dialog: dialog.accept())
    draft.press("Enter")
    expect(page.locator(".user .badge")).to_have_text(["paste.txt", "drop.txt"])
    expect(page.get_by_alt_text("Attached image")).to_have_js_property("naturalWidth", 40)


def test_messages_can_be_expanded_copied_edited_branched_and_forked(page, panel, model, project):
    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    reply_text = "Use **this**:\n\n```py\nprint(1)\n```"
    tab = panel.open_session(project).run(
        model.add_script(build_call("ls"), build_call("ls"), reply_text)
    )
    open_page(page, panel, tab.path)
    expect(page.locator(".call:visible")).to_have_count(0)
    page.get_by_role("button", name="2 steps").click()
    expect(page.locator(".call:visible")).to_have_count(2)
    for button, expected_text in (
        (".code > .copy", "print(1)"),
        (".reply .actions .copy", reply_text),
    ):
        page.locator(".code").hover()
        page.locator(button).click()
        page.locator("#draft").focus()
        wait_until(
            lambda expected=expected_text: (
                page.evaluate("navigator.clipboard.readText()") == expected
            )
        )

    send_message(page, original := model.add_script("To port"))
    last_prompt, reply = page.locator(".user").last, page.locator(".reply").last
    expect(reply).to_have_text("To port")
    wait_until_idle(page)
    last_prompt.get_by_label("Edit").click()
    expect(page.locator("#draft")).to_have_value(original)
    send_message(page, edited := model.add_script("To starboard"))
    expect(reply).to_have_text("To starboard")
    expect(last_prompt).to_contain_text("2 / 2")
    assert original not in str(model.get_requests(edited)[0]["messages"])
    wait_until_idle(page)
    last_prompt.get_by_label("Previous branch").click()
    expect(reply).to_have_text("To port")
    last_prompt.get_by_label("Fork").click()
    expect(page.locator("h1")).to_contain_text("(fork)")
    expect(page.locator("#draft")).to_have_value(original)
    expect(page.locator(".user")).to_have_count(1)
