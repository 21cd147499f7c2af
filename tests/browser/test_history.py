"""The session list, search, pagination and usage pages."""

from datetime import UTC, datetime, timedelta

from playwright.sync_api import expect

from tests.support.browser import open_page, select_model, send_message
from tests.support.histories import (
    build_conversation,
    build_history,
    build_message_entry,
    import_history,
)

# Scrolls to the top or bottom, and returns how far a visible item moved when the next page loaded.
LOAD_PAGE_AND_MEASURE_SHIFT = """async (id) => {
  const [scroller, button] = ["scroller", id].map((name) => document.getElementById(name));
  const from = button.dataset.from;
  scroller.scrollTop = id === "earlier" ? 0 : scroller.scrollHeight;
  const anchor = [...document.querySelectorAll("#items > *")].find((item) => item.getBoundingClientRect().top > 60);
  const top = anchor.getBoundingClientRect().top;
  while (button.dataset.from === from) await new Promise(requestAnimationFrame);
  return Math.abs(anchor.getBoundingClientRect().top - top);
}"""  # noqa: E501


def get_message_numbers(page):
    return [int(text[1:]) for text in page.locator("#items p").all_inner_texts() if text[:1] == "n"]


def test_pagination_preserves_scroll_position_and_bounds_item_count(page, panel):
    entries = build_conversation(*(f"n{number}" for number in range(560)))
    entries.insert(300, {"type": "compaction", "summary": "Gist", "firstKeptEntryId": "e299"})
    tab, _ = import_history(panel, build_history(entries))
    open_page(page, panel, tab.path)
    expect(page.get_by_text("n559")).to_be_in_viewport()
    for button, boundary_number in (("earlier", 0), ("later", 559)):
        while page.locator(f"#{button}").is_visible():
            assert page.evaluate(LOAD_PAGE_AND_MEASURE_SHIFT, button) < 2
            numbers = get_message_numbers(page)
            assert numbers == list(range(numbers[0], numbers[-1] + 1))
            assert len(numbers) <= 400
            if {299, 300} <= set(numbers):
                expect(page.get_by_text("Context compacted")).to_have_count(1)
        assert boundary_number in numbers


def test_search_result_opens_at_its_message_and_session_continues(page, panel, model, project):
    texts = [f"n{number}" for number in range(200)]
    texts[61] = "这里有连接池"
    lines = build_history(build_conversation(*texts), cwd=str(project))
    open_page(page, panel, "/history/")
    file = {"name": "h.jsonl", "mimeType": "text/plain", "buffer": "".join(lines).encode()}
    page.get_by_label("History files").set_input_files(file)
    page.get_by_role("button", name="Import").click()
    with page.expect_response("**/change/"):
        select_model(page, "mock/alpha")
    page.get_by_role("link", name="History").click()
    page.get_by_label("Search every session").fill("连接")
    page.locator(".hit").click()
    expect(page.get_by_text(texts[61])).to_be_in_viewport()
    page.go_back()
    expect(page.get_by_label("Search every session")).to_have_value("连接")
    page.locator(".hit").click()
    expect(page.get_by_text(texts[61])).to_be_in_viewport()
    send_message(page, model.add_script("And on."))
    expect(page.get_by_text("And on.")).to_be_in_viewport()
    assert get_message_numbers(page) == list(range(get_message_numbers(page)[0], 200))


def test_session_menu_actions_and_session_list_pagination(page, panel, tmp_path):
    # Import with the CLI: after an upload, the panel would push all of these rows to the page.
    for number in range(60):
        (tmp_path / f"{number}.jsonl").write_text(
            "".join(build_history(build_conversation(f"filler {number}")))
        )
    panel.run_cli("import", tmp_path)
    session_rows = panel.query("SELECT id FROM workbench_session")
    open_page(page, panel, "/history/")
    rows = page.locator("#sessions a[id]")
    rows.first.click()

    def click_menu_item(name):
        page.get_by_label("Session menu").click()
        with page.expect_navigation():
            page.locator("#menu").get_by_role("button", name=name, exact=True).click()

    click_menu_item("Pin")
    page.get_by_label("Session menu").click()
    page.get_by_label("Title").fill("Renamed")
    page.get_by_label("Title").press("Enter")
    expect(page.locator("#project-pinned")).to_contain_text("Renamed")
    page.get_by_label("Session menu").click()
    with page.expect_download() as download:
        page.get_by_role("link", name="Markdown").click()
    assert download.value.path().read_text().startswith("# Renamed\n")
    page.keyboard.press("Escape")

    archived = rows.nth(5).get_attribute("href")
    panel.post(f"{archived}change/", archived="yes")
    expect(page.locator(f'#sessions a[href="{archived}"]')).to_have_count(0)
    assert rows.count() < len(session_rows) - 1
    page.get_by_role("button", name="Show older").press("Enter")
    expect(rows).to_have_count(len(session_rows) - 1)
    expect(page.locator("#sessions a:focus")).to_have_count(1)

    page.on("dialog", lambda dialog: dialog.accept())
    page.get_by_label("Session menu").click()
    page.get_by_role("button", name="Delete").click()
    expect(page.locator("#project-pinned")).to_have_count(0)
    assert "Renamed" not in panel.get("/sessions/").text


def test_large_output_loads_when_its_card_is_expanded(page, panel):
    tool_calls = [{"type": "toolCall", "id": "c", "name": "bash", "arguments": {"command": "make"}}]
    output = "".join(f"output line {number}\n" for number in range(2000))
    result = build_message_entry("toolResult", output, toolCallId="c")
    tab, _ = import_history(
        panel,
        build_history(
            [
                *build_conversation("go"),
                build_message_entry("assistant", "", content=tool_calls),
                result,
            ]
        ),
    )
    open_page(page, panel, tab.path)
    assert "output line" not in page.content()
    page.locator(".call summary").click()
    expect(page.locator(".call")).to_contain_text("output line 1999")


def test_usage_chart_switches_period_and_metric(page, panel):
    def build_reply(days_ago, tokens, cost):
        usage = {"input": tokens, "cost": {"total": cost}}
        timestamp = datetime.now(UTC) - timedelta(days=days_ago)
        return build_message_entry("assistant", "x", model="past", usage=usage) | {
            "timestamp": timestamp.isoformat()
        }

    def get_bar_heights():
        return [float(bar.get_attribute("height")) for bar in page.locator(".chart rect").all()]

    replies = build_reply(60, 4_000_000, 100), build_reply(20, 1_000_000, 400)
    import_history(
        panel, build_history([*build_conversation("once"), *replies], cwd="/gone/costly")
    )
    open_page(page, panel, "/usage/")
    expect(page.get_by_role("row", name="old/past")).to_contain_text("$400")
    page.get_by_role("link", name="90 days").click()
    expect(page.get_by_role("row", name="/gone/costly")).to_contain_text("$500")
    assert get_bar_heights()[:2] == [25, 100]
    page.get_by_role("link", name="Tokens").click()
    expect(page.get_by_role("img", name="Tokens by day")).to_be_visible()
    assert get_bar_heights()[:2] == [100, 25]
