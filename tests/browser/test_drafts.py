"""Typed text and attachments survive Stop, Edit, Fork and a lost connection."""

from playwright.sync_api import expect

from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.model import build_bash_call


def attach_text_file(page, name):
    file = {"name": name, "mimeType": "text/plain", "buffer": f"Text of {name}".encode()}
    page.locator("#picker").set_input_files(file)
    expect(page.get_by_label(f"Remove {name}")).to_be_visible()


def test_stopped_queue_stays_separate_until_sent_or_discarded(page, panel, model, project):
    (project / "notes.txt").touch()
    tab = panel.open_session(project, "ask")
    draft, rows = open_page(page, panel, tab.path).locator("#draft"), page.locator(".queued")
    send_message(page, model.add_script(build_bash_call("true")))
    expect(page.locator(".approval")).to_be_visible()
    draft.fill("!ls")
    expect(page.get_by_text("This runs in the shell")).to_be_visible()
    send_message(page, "!ls")
    attach_text_file(page, "a.txt")
    draft.fill(message := "rm notes.txt only if the tests pass")
    expect(page.locator("#command-warning")).to_be_hidden()
    page.get_by_label("Follow up").check()
    send_message(page, message)
    expect(page.get_by_label("Steer:")).to_be_checked()

    page.route("**/stop/", lambda route: (route.fetch(), route.abort()))  # The response is lost.
    page.get_by_role("button", name="Stop").click()
    wait_until_idle(page)
    draft.press("Enter")
    expect(rows).to_contain_text(["!ls", "a.txt"])

    draft.fill("My draft")
    rows.last.get_by_role("button", name="Edit").click()
    expect(draft).to_have_value(message)
    page.get_by_role("button", name="Cancel").click()
    expect(draft).to_have_value("My draft")
    expect(page.locator("#attached button")).to_have_count(0)
    page.reload()
    rows.last.get_by_role("button", name="Edit").click()
    expect(draft).to_have_value(message)
    draft.fill("Keep notes.txt")
    draft.press("Enter")
    expect(draft).to_have_value("My draft")
    expect(page.locator(".user").last).to_contain_text("a.txtKeep notes.txt")
    expect(rows).to_have_count(1)
    wait_until_idle(page)
    rows.get_by_role("button", name="Run").click()
    expect(page.locator(".call.own")).to_contain_text("notes.txt")
    expect(rows).to_have_count(0)
    assert (project / "notes.txt").exists()

    draft.fill("!ls")  # A line comment or an extension appends to the draft in this way.
    page.evaluate("""async () => {
      const url = document.querySelector('link[href*="js/composer"]').href;
      (await import(url)).addToDraft("rm notes.txt");
    }""")
    expect(draft).to_have_value(" !ls\n\nrm notes.txt")


def test_edit_and_fork_show_the_attachments_that_they_send(page, panel, model, project):
    tab = panel.open_session(project)
    draft, chips = open_page(page, panel, tab.path).locator("#draft"), page.locator("#attached > *")
    for name in ("a.txt", "b.txt"):
        attach_text_file(page, name)
    send_message(page, "Compare")
    message = page.locator(".user").last
    expect(page.locator(".reply")).to_be_visible()
    wait_until_idle(page)
    message.get_by_label("Edit").click()
    expect(chips).to_have_text(["a.txt", "b.txt"])
    page.get_by_label("Remove a.txt").click()
    send_message(page, "Summarize")
    expect(message).to_contain_text("2 / 2")
    expect(message.locator(".badge")).to_have_text(["b.txt"])
    wait_until_idle(page)

    message.get_by_label("Fork").evaluate("(button) => (button.click(), button.click())")
    expect(page.locator("h1")).to_contain_text("(fork)")
    expect(draft).to_have_value("Summarize")
    expect(chips).to_have_text(["b.txt"])
    assert len(panel.query("SELECT id FROM workbench_session WHERE title LIKE '%(fork)'")) == 1
    draft.press("Enter")
    expect(page.locator(".reply")).to_be_visible()
    expect(page.locator(".queued")).to_have_count(0)
    assert "Text of b.txt" in str(model.requests[-1]["messages"][-1])


def test_text_corrected_while_offline_is_never_sent_uncorrected(page, panel, project):
    connection = {"is_online": True}

    def route_socket(socket):
        server = socket.connect_to_server()
        socket.on_message(lambda message: connection["is_online"] and server.send(message))
        connection["socket"] = socket

    def reconnect():
        connection["is_online"] = True
        connection["socket"].close()

    page.route_web_socket("**/ws?*", route_socket)
    tab = panel.open_session(project).run("First")
    draft = open_page(page, panel, tab.path).locator("#draft")
    send_message(page, "Second")
    for is_resubmitted, text in ((True, "Pay 10"), (False, "Pay 20")):
        wait_until_idle(page)
        connection["is_online"] = False
        draft.fill("Pay 1000")
        draft.press("Enter")
        draft.fill(text)
        if is_resubmitted:
            draft.press("Enter")
        reconnect()
        expected_text = text if is_resubmitted else "was not sent, because you changed it"
        expect(page.locator("#items, #toasts").get_by_text(expected_text)).to_be_visible()
    expect(draft).to_have_value("Pay 20")
    sent_texts = [row["text"] for row in tab.query_rows("prompt", "state != 'recalled'")]
    assert sent_texts == ["First", "Second", "Pay 10"]
