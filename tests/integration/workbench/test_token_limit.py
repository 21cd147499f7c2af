"""A model without a price has an unknown cost, and is limited by tokens."""

from tests.support.model import build_call
from tests.support.waiting import wait_until


def submit_dialog(tab, **form):
    """Submit `form` to the pending dialog. Return the dialog row and the HTTP response."""
    dialog = wait_until(lambda: tab.query_rows("dialog", "state = 'pending'"))[0]
    return dialog, tab.panel.post(f"/dialogs/{dialog['id']}/", **form)


def test_unknown_cost_is_never_shown_as_zero(panel, model, project):
    tab = panel.open_session(project, "ask")
    assert "0 tokens cost unknown" in tab.text
    tab.run(model.add_script(build_call("write", path="a", content="x")), "allow")
    assert (tab.text.count("cost unknown"), "$0" in tab.text) == (2, False)
    usage_page = panel.get("/usage/").text
    assert "Cost unknown" in usage_page and "$0" not in usage_page


def test_zero_price_is_a_known_cost(isolated_panel, model, project):
    panel = isolated_panel  # The channel changes the default model and the usage page.
    fields = {"form-TOTAL_FORMS": 1, "form-0-id": "one", "form-0-input_price": "0"}
    tab = panel.add_channel(model.url, "free", **fields).open_session(project, model="free/one")
    tab.post("change", limit="0.01")
    tab.run(model.add_script(build_call("ls"), build_call("ls")))
    assert "$0.00 of $0.01" in tab.text and "unknown" not in tab.text


def test_spending_limit_is_converted_to_a_token_limit(panel, model, project):
    tab = panel.open_session(project, model="mock/alpha")
    tab.post("change", limit="0.01")
    tab.wait_for_text("0 of 1k tokens")
    tab.send(model.add_script(build_call("ls"), build_call("ls"), "All done"))
    assert "100,000 tokens count as a dollar" in submit_dialog(tab, value="10")[0]["title"]
    assert "All done" in tab.wait_until_idle().text and "of 1M tokens" in tab.text
    with panel.open_api_client() as api:
        session = api.get(f"/sessions/{tab.id}").json()
    assert (session["spending_limit"], session["token_limit"]) == (10, None)


def test_token_limit_opens_a_dialog_for_a_new_limit(panel, model, project):
    tab = panel.open_session(project, model="mock/alpha")
    tab.post("change", token_limit="1k")
    tab.send(prompt := model.add_script(build_call("ls"), build_call("ls"), "All done"))
    dialog, response = submit_dialog(tab, value="plenty")
    assert "its limit is 1,000." in dialog["title"]
    assert "such as 500k" in response.text
    assert "Enter the new token limit" in submit_dialog(tab, value="")[1].text
    assert len(model.get_requests(prompt)) == 1
    submit_dialog(tab, value="1M")
    assert "All done" in tab.wait_until_idle().text and "of 1M tokens" in tab.text


def test_token_limit_is_set_through_the_api_and_the_cli(panel, model, project):
    tab = panel.open_session(project, model="mock/alpha")
    with panel.open_api_client("read", "prompt") as api:
        assert api.patch(f"/sessions/{tab.id}", json={"token_limit": 0}).status_code == 403
    with panel.open_api_client() as api:
        assert api.patch(f"/sessions/{tab.id}", json={"token_limit": 9}).json()["token_limit"] == 9
    prompt = model.add_script(build_call("ls"), "Never sent")
    result = panel.run_cli("ask", prompt, "--project", project, "--token-limit", "1k", check=False)
    assert (result.returncode, "The token limit was reached" in result.stderr) == (1, True)
    assert len(model.get_requests(prompt)) == 1
