"""Channel and runtime routes of the API, and the API reference page."""

from playwright.sync_api import expect

from tests.support.api import create_session, send_prompt, wait_for_prompt_state
from tests.support.model import KEY


def test_channel_is_saved_synced_and_used_without_exposing_its_key(api, model, project):
    body = {"api": "openai-completions", "base_url": model.url, "models": [{"id": "gamma"}]}
    response = api.put("/channels/second", json=body | {"key": KEY}).raise_for_status()
    assert "second/gamma" not in api.get("/models").text
    assert api.post("/models/sync").json() == {"models": 3}
    prompt = model.add_script()
    wait_for_prompt_state(
        api, send_prompt(api, create_session(api, project, model="second/gamma"), prompt)
    )
    assert model.get_requests(prompt)[0]["headers"]["Authorization"] == f"Bearer {KEY}"
    assert KEY not in response.text + api.get("/channels").text
    assert api.delete("/channels/second").status_code == 204
    assert api.post("/models/sync").json() == {"models": 2}


def test_reference_page_executes_a_route_without_external_requests(panel, page):
    requested_urls = []
    page.on("request", lambda request: requested_urls.append(request.url))
    page.goto(f"{panel.url}/api/v1/docs")
    page.get_by_role("button", name="Authorize").click()
    page.locator(".modal-ux input").fill(panel.create_token("read"))
    page.locator(".modal-ux button[type=submit]").click()
    page.locator(".modal-ux .btn-done").click()
    page.get_by_text("Get Runtime").click()
    page.get_by_role("button", name="Try it out").click()
    page.get_by_role("button", name="Execute").click()
    expect(page.locator(".live-responses-table")).to_contain_text('"active"')
    assert [
        url for url in requested_urls if not url.startswith((panel.url, "data:", "blob:"))
    ] == []
