"""Live rendering, drafts and reconnection."""

import pytest
from playwright.sync_api import expect

from runtime_manager.broker.scripted_model import Reply
from tests.support.browser import open_page, send_message, wait_until_idle
from tests.support.model import build_call, build_slow_reply


def test_streaming_keeps_draft_focus_selection_scroll_and_open_details(page, panel, model, project):
    (project / "a.txt").write_text("contents")
    long_reply = Reply(
        "".join(f"Paragraph {n} of many.\n\n" for n in range(150)), delta_interval_seconds=0.015
    )
    open_page(page, panel, panel.open_session(project).path)
    send_message(page, model.add_script(build_call("read", path="a.txt"), long_reply))
    expect(page.get_by_text("Paragraph 40 of")).to_be_in_viewport()
    page.locator(".call summary").click()
    page.get_by_label("Message", exact=True).fill("half a thought")
    page.get_by_text("Paragraph 2 of").evaluate("p => getSelection().selectAllChildren(p)")
    top = page.locator("#scroller").evaluate("e => e.scrollTop = 20")
    expect(page.locator(".reply")).to_have_attribute("aria-busy", "true")
    wait_until_idle(page)
    assert page.evaluate("getSelection().toString()").strip() == "Paragraph 2 of many."
    assert page.locator("#scroller").evaluate("e => e.scrollTop") == top
    expect(page.locator(".call .output")).to_have_text("contents")
    expect(page.get_by_label("Message", exact=True)).to_have_value("half a thought")
    expect(page.get_by_label("Message", exact=True)).to_be_focused()
    streamed_html = page.locator(".reply").inner_html()
    page.reload()
    assert page.locator(".reply").inner_html() == streamed_html


@pytest.mark.parametrize(
    ("prefix", "line", "suffix"),
    [
        ("```python\n", "row_{0} = '<tr> {0}'\n", "```"),
        ("|a|b|\n|-|-|\n", "|row_{0}|`<tr>`|\n", ""),
    ],
    ids=["code", "table"],
)
def test_long_block_renders_incrementally_and_matches_a_reload(
    page, panel, model, project, prefix, line, suffix
):
    text = prefix + "".join(map(line.format, range(250))) + suffix + "\n\nThe end."
    open_page(page, panel, panel.open_session(project).path)
    send_message(page, model.add_script(Reply(text, delta_interval_seconds=0.005)))
    expect(page.locator(".reply")).to_contain_text("row_20")
    first = page.locator(".reply :is(.part, tbody tr)").first.element_handle()
    wait_until_idle(page)
    assert first.evaluate("part => part.isConnected")
    streamed_html = page.locator(".reply").inner_html()
    page.reload()
    assert page.locator(".reply").inner_html() == streamed_html
    page.locator(".prose").evaluate("text => getSelection().selectAllChildren(text)")
    selected = page.evaluate("getSelection().toString()")
    assert selected.count("row_") == 250
    assert selected.count("a\tb") == prefix.count("|a|b|")


def test_each_session_keeps_its_draft_through_navigation_and_reload(page, panel, tmp_path):
    first_tab, second_tab = (panel.open_session(tmp_path / name) for name in "ab")
    draft = page.get_by_label("Message", exact=True)
    open_page(page, panel, first_tab.path)
    draft.fill("for one")
    page.locator(f"#row-{second_tab.id}").click()
    expect(draft).to_have_value("")
    page.locator(f"#row-{first_tab.id}").click()
    page.reload()
    expect(draft).to_have_value("for one")
    draft.dispatch_event("keydown", {"key": "Enter", "isComposing": True, "bubbles": True})
    send_message(page, "finished composing")
    assert [prompt["text"] for prompt in first_tab.query_rows("prompt")] == ["finished composing"]


def test_enter_keydown_causes_no_synchronous_dom_mutation(page, panel, project):
    open_page(page, panel, panel.open_session(project).path)
    draft = page.get_by_label("Message", exact=True)
    draft.fill("Hello")
    mutated_ids = draft.evaluate("""field => {
      const observer = new MutationObserver(() => {});
      observer.observe(document, { subtree: true, attributes: true, childList: true });
      field.dispatchEvent(new KeyboardEvent("keydown", { key: "Enter", bubbles: true }));
      return observer.takeRecords().map(({ target }) => target.id);
    }""")
    assert mutated_ids == []
    expect(page.locator(".user")).to_contain_text("Hello")


def test_approval_is_shown_in_and_removed_from_every_tab(page, panel, model, tmp_path):
    pending_tab, other_tab = (panel.open_session(tmp_path / name, "ask") for name in "ab")
    open_page(page, panel, other_tab.path)
    pending_tab.send(model.add_script(build_call("write", path="x", content="x")))
    expect(page).to_have_title("(1) Needs you · New session · Pilothouse")
    expect(page.locator(f"#row-{pending_tab.id}")).to_contain_text("Needs you")
    tabs = [open_page(page.context.new_page(), panel, pending_tab.path) for _ in range(7)]
    tabs[-1].get_by_role("button", name="Allow", exact=True).click()
    for tab in tabs:
        expect(tab.locator(".approval")).to_have_count(0)
    expect(page).to_have_title("New session · Pilothouse")


def test_reconnection_neither_loses_nor_duplicates_messages(page, panel, model, project):
    page.add_init_script(
        "window.WebSocket = class extends WebSocket {"
        " constructor(url) { super(url); window.socket = this } }"
    )
    open_page(page, panel, panel.open_session(project).path)
    page.get_by_label("Message", exact=True).fill(prompt := model.add_script(build_slow_reply(150)))
    page.evaluate("composer.requestSubmit(); socket.close()")
    for word in ("word010", "word060"):
        expect(page.locator(".reply")).to_contain_text(word)
        page.evaluate("socket.close()")
    expect(page.locator(".reply")).to_have_text(build_slow_reply(150).text.strip())
    expect(page.locator(".user")).to_have_text([prompt])
    assert len(model.get_requests(prompt)) == 1


def test_front_page_opens_latest_session_and_list_keeps_scroll_position(page, panel, tmp_path):
    *_, latest = (panel.open_session(tmp_path / name) for name in "abc")
    page.set_viewport_size({"width": 1280, "height": 560})
    open_page(page, panel)
    expect(page).to_have_url(panel.url + latest.path)
    expect(page.locator(f"#row-{latest.id}")).to_have_attribute("aria-current", "page")
    scroll = "list => new Promise(done => { list.onscrollend = done; list.scrollTop = 10 })"
    page.locator("#sessions").evaluate(scroll)
    page.reload()
    assert page.locator("#sessions").evaluate("list => list.scrollTop") == 10
