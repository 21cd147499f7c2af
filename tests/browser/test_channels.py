"""The channel pages, the model picker and provider retries."""

import re

import pytest
from aiohttp import web
from playwright.sync_api import expect

from runtime_manager.broker.scripted_model import Reply, stream_scripted_reply
from runtime_manager.channels.model_spec import MAX_MODELS
from tests.support.browser import open_page, send_message
from tests.support.model import KEY, Server, build_error_handler


@pytest.fixture
def provider():
    def echo_file_content(conversation):
        read = Reply(calls=(("read", {"path": "check.txt"}),))
        return Reply(conversation.results[0]) if conversation.results else read

    async def handle_request(request):
        if request.headers.get("authorization") != f"Bearer {KEY}":
            return web.Response(status=401)
        if request.method == "GET":
            return web.json_response({"data": [{"id": "alpha"}, {"id": "gamma"}]})
        return await stream_scripted_reply(echo_file_content, request)

    server = Server(handle_request)
    yield server
    server.close()


def click_button(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def test_channel_is_created_from_preset_tested_synced_edited_and_removed(
    page, isolated_panel, provider
):
    open_page(page, isolated_panel, "/channels/new/")
    page.get_by_text("more providers").click()
    page.get_by_label("Search providers").fill("groq")
    expect(page.locator("#more-providers a:visible")).to_have_text(["Groq"])
    page.get_by_role("link", name="Groq").click()
    page.get_by_text("Address and key source").click()
    page.get_by_label("Offer every model").uncheck()
    page.get_by_text("Add models").click()
    expect(page.get_by_label("Base URL")).to_have_value("https://api.groq.com/openai/v1")
    expect(page.get_by_text("localhost means the panel's machine")).to_be_visible()
    page.get_by_label("Base URL").fill(f" {provider.origin}/v1/chat/completions/ ")
    expect(page.locator(".address code")).to_have_text(f"{provider.origin}/v1/chat/completions")
    page.get_by_label("Name", exact=True).clear()
    click_button(page, "Fetch the model list")
    expect(page.get_by_role("alert")).to_contain_text("asks for a key (401)")
    page.get_by_label("Key", exact=True).fill(KEY)
    click_button(page, "Fetch the model list")
    page.get_by_label("Search the provider's models").fill("alp")
    expect(page.get_by_label("gamma")).to_be_hidden()
    page.get_by_label("alpha").check()
    page.get_by_label("Name", exact=True).fill("Wörk!")
    click_button(page, "Save")
    expect(page.get_by_role("alert")).to_contain_text("Name the channel")
    page.get_by_label("Name", exact=True).fill("My work")
    click_button(page, "Save")

    card = page.locator("#channel-my-work")
    click_button(card, "Test")
    expect(card).to_contain_text("with a tool round trip: “harbour-")
    expect(card.locator(".badge")).to_have_text(["Not synced", "Tested"])
    click_button(page, "Sync")
    expect(card.locator(".badge")).to_have_text(["Synced", "Tested"])
    page.get_by_label("Model of new sessions").click()
    page.get_by_role("option", name="my-work/alpha").click()
    expect(page.get_by_text("New sessions will start with this model.")).to_be_visible()
    page.reload()
    expect(page.get_by_label("Model of new sessions")).to_have_attribute("value", "my-work/alpha")

    card.get_by_role("link", name="Edit").click()
    expect(page.locator(".model summary")).to_contain_text("context unknown · price unknown")
    page.locator(".model summary").click()
    page.get_by_label("Context (tokens)").fill("32k")
    click_button(page, "Save and sync")
    expect(card.locator(".badge")).to_have_text(["Synced", "Not tested"])
    card.get_by_role("link", name="Edit").click()
    expect(page.get_by_label("Context (tokens)")).to_have_value("32000")
    page.once("dialog", lambda dialog: dialog.accept())
    click_button(page, "Remove")
    expect(page.get_by_text("my-work: removed")).to_be_visible()


def test_entering_a_key_on_first_use_starts_a_session(page, create_panel):
    open_page(page, create_panel().start().sign_in())
    page.get_by_label("Provider").select_option(label="Anthropic")
    click_button(page, "Start a session")
    expect(page.get_by_role("alert")).to_have_text("Anthropic needs a key. Enter it.")
    page.get_by_label("Key").fill(KEY)
    click_button(page, "Start a session")
    expect(page.locator("#model")).to_contain_text("Claude")
    expect(page.get_by_text("What shall we do in workspace?")).to_be_visible()


def test_model_picker_filters_models_and_updates_thinking_levels(page, panel, provider, project):
    panel.add_channel(provider.origin, "gpt", provider="openai", api="", model_ids="")
    open_page(page, panel, panel.open_session(project, model="mock/alpha").path)
    levels = page.get_by_label("Thinking level")
    expect(levels).to_be_hidden()
    page.locator("#model").click()
    page.get_by_label("Search models").fill("GPT/gpt-5.5 272K")
    expect(page.get_by_role("option", name="GPT-5.5").first).to_contain_text(
        "272k context · $5.00 in, $30.00 out"
    )
    page.get_by_label("Search models").press("Enter")
    expect(page.locator("#model")).to_have_text("GPT-5.5")
    expected = [f"Think: {level}" for level in ("off", "low", "medium", "high", "xhigh")]
    expect(levels.locator("option")).to_have_text(expected)
    expect(levels).to_have_value("medium")


def test_retry_countdown_runs_until_stopped(page, panel, model, project):
    rate_limit_handler = build_error_handler(429, {"message": "Slow down"}, {"Retry-After": "100"})
    open_page(page, panel, panel.open_session(project, model="mock/alpha").path)
    send_message(page, model.add_script(rate_limit_handler))
    activity = page.locator("#activity")
    expect(activity).to_contain_text("is limiting requests (429)")
    first_text = activity.locator("time").inner_text()
    expect(activity.locator("time")).not_to_have_text(first_text)
    expect(activity).to_contain_text(re.compile(r"Next attempt in \d+ s"))
    page.locator("#stop").click()
    expect(page.locator(".notice")).to_contain_text("Stopped 127.0.0.1 is limiting requests")


def test_channel_with_many_models_can_be_edited(page, panel, provider):
    ids = " ".join(f"m{number}" for number in range(MAX_MODELS // 5))
    panel.add_channel(provider.origin, "many", model_ids=ids, action="save")
    click_button(open_page(page, panel, "/channels/many/edit/"), "Save")
    expect(page.get_by_text("Saved many.")).to_be_visible()
