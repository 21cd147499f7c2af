"""Runs that span several transcript pages."""

import pytest
from playwright.sync_api import expect

from tests.support.browser import open_page, wait_until_idle
from tests.support.histories import (
    build_conversation,
    build_history,
    build_long_run,
    import_history,
)
from tests.support.model import build_call


def open_history(page, panel, entries):
    tab, _ = import_history(panel, build_history(entries))
    open_page(page, panel, tab.path)
    return tab


def list_step_numbers(page):
    return [int(text.split()[1]) for text in page.locator(".call code").all_text_contents()]


@pytest.mark.parametrize(
    ("step_count", "reply"),
    [(27, "Done."), (27, ""), (500, "A long reply.\n\n" * 80)],
    ids=["short", "no-reply", "long"],
)
def test_session_opens_with_last_prompt_and_counts_of_whole_run(page, panel, step_count, reply):
    run = build_long_run("Fix the build", step_count, {2}, reply, output='{"isError": true}')
    open_history(page, panel, [*build_conversation("Before", "Yes"), *run])
    expect(page.locator(".fold")).to_have_text(f"{step_count} steps, 1 failed")
    expect(page.locator(".user", has_text="Fix the build")).to_be_in_viewport(ratio=1)
    assert page.locator(".call").count() <= 40
    page.evaluate("document.getElementById('earlier').click()")
    expect(page.locator(".user")).to_have_count(2)


def test_omitted_steps_load_in_order_and_counts_survive_trimming(page, panel):
    tab = open_history(page, panel, build_long_run("Go", 450, {2, 200, 449}))
    fold, omitted = page.locator(".fold"), page.locator(".omitted")
    expect(page.locator("#earlier")).to_be_hidden()
    fold.click()
    while omitted.count():
        cursor = omitted.get_attribute("data-from")
        omitted.click()
        expect(page.locator(f'.omitted[data-from="{cursor}"]')).to_have_count(0)
        numbers = list_step_numbers(page)
        assert numbers == list(range(numbers[0], numbers[-1] + 1))
    assert numbers[0] == 0 and len(numbers) <= 400

    # Paging to the end trims the top of the run.
    while page.locator("#later").is_visible():
        page.evaluate("document.getElementById('later').click()")
    expect(fold).to_have_text("450 steps, 3 failed")
    expect(page.locator(".user")).to_have_count(1)

    # A search result in the middle, and then the snapshot that replaces it.
    open_page(page, panel, f"{tab.path}?at=400")
    page.get_by_label("Go to the end").click()
    expect(fold).to_have_text("450 steps, 3 failed")


def test_live_run_and_reloaded_run_have_equal_counts(page, panel, model, project):
    (project / "a.txt").write_text("a")
    calls = [build_call("read", path="missing"), build_call("write", path="b.txt", content="b")]
    tab = panel.open_session(project, mode="ask")
    open_page(page, panel, tab.path)
    tab.run(model.add_script(*calls, *[build_call("read", path="a.txt")] * 43), "deny")
    wait_until_idle(page)
    expect(page.locator(".fold")).to_have_text("45 steps, 1 failed, 1 denied")
    page.reload()
    expect(page.locator(".omitted")).to_have_attribute("data-denied", "1")
    expect(page.locator(".fold")).to_have_text("45 steps, 1 failed, 1 denied")
