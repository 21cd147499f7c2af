"""Reviewing and undoing a turn's changes."""

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.file_trees import read_tree, write_tree
from tests.support.model import build_bash_call, build_edit_call

FILES = {
    "app.py": b"def greet():\r\n    return 'hello'\r\n",
    "notes.md": "# Notes\n\nA draft.\n",
    "old/legacy.txt": "one\ntwo\n",
}


def test_turn_with_edit_sed_and_rm_is_reviewed_and_undone(page, panel, model, project):
    original_tree = read_tree(write_tree(project, FILES))
    open_page(page, panel, panel.open_session(project, "auto").path)
    commands = build_bash_call("sed -i s/draft/plan/ notes.md"), build_bash_call("rm -r old")
    send_message(
        page,
        model.add_script(build_edit_call("app.py", "hello", "ahoy"), *commands, "See `notes.md`."),
    )
    receipt, pane = page.get_by_label("Receipt"), page.locator("#pane")
    expect(receipt).to_contain_text("3 files +2 −4")
    wait_until_idle(page)
    changed_tree = read_tree(project)

    page.locator(".reply").get_by_role("link", name="notes.md").click()
    expect(pane.get_by_role("heading", name="Notes")).to_be_visible()

    receipt.get_by_role("button", name="Review").click()
    expect(pane.locator(".verb")).to_have_text(["changed", "changed", "deleted"])
    expect(pane.locator(".diff .removed")).to_contain_text(["hello", "A draft.", "one", "two"])
    pane.locator(".diff .added", has_text="ahoy").get_by_role("button").click()
    pane.get_by_label("Comment", exact=True).fill("Too nautical")
    pane.get_by_label("Comment", exact=True).press("Enter")
    message = page.get_by_label("Message", exact=True)
    expect(message).to_have_value("app.py:2\n> return 'ahoy'\n\nToo nautical")

    # A file that the user modified after the turn is overwritten only if its checkbox is set.
    write_tree(project, {"notes.md": "Mine\n"})
    pane.get_by_role("button", name="Undo this turn").click()
    expect(pane.locator(".verb")).to_have_text(["Restore", "Restore", "Bring back"])
    pane.get_by_label("It has been changed since").check()
    pane.get_by_role("button", name="Undo these changes").click()
    expect(page.locator("#items")).to_contain_text("old/legacy.txt: restored")
    expect(pane).to_be_hidden()
    assert read_tree(project) == original_tree

    page.get_by_role("button", name="Undo the undo").click()
    pane.get_by_role("button", name="Undo these changes").click()
    expect(page.locator("#items")).to_contain_text("old/legacy.txt: deleted")
    assert read_tree(project) == changed_tree | {
        "notes.md": (changed_tree["notes.md"][0], b"Mine\n")
    }

    # Editing the message offers to restore the files.
    page.locator(".user").hover()
    page.get_by_role("button", name="Edit", exact=True).click()
    page.get_by_role("button", name="Restore the files too").click()
    expect(pane.get_by_role("heading")).to_have_text("Undo everything since this message")
