"""The card of a question from the model."""

from playwright.sync_api import expect

from tests.support.browser import open_page, wait_until_cards_are_enabled
from tests.support.model import build_call


def test_question_is_answered_by_option_or_by_text(page, panel, model, project):
    tab = panel.open_session(project)
    options = ["SQLite, which needs no server", "PostgreSQL", "Both, behind one interface"]
    calls = [
        build_call("ask_with_options", question=question, options=options)
        for question in ("Which database should the cache use?", "And the queue?")
    ]
    tab.send(prompt := model.add_script(*calls))
    open_page(page, panel, tab.path).get_by_role("button", name="PostgreSQL").wait_for()
    page.get_by_role("button", name="PostgreSQL").click()
    open_page(page, panel, "/needs-you/")
    expect(page.get_by_role("heading", name="And the queue?")).to_be_visible()
    page.get_by_label("Answer", exact=True).fill("Redis")
    wait_until_cards_are_enabled(page)
    page.keyboard.press("Enter")
    tab.wait_until_idle()
    expected_results = ["The user answered: PostgreSQL", "The user answered: Redis"]
    assert model.get_tool_results(prompt) == expected_results
