"""The lifecycle of a channel and its key in a real panel."""

import json

from aiohttp import web

from tests.support.model import KEY, Model, build_bash_call
from tests.support.tab import extract_visible_text

OTHER_KEY = "sk-fake-other-9876543210CANARY"


def get_channels_text(panel):
    return extract_visible_text(panel.get("/channels/").text)


def send_and_get_request(tab, model):
    """Run a prompt in `tab`, and return the first request that `model` received for it."""
    prompt = model.add_script("Hello.")
    tab.run(prompt)
    return model.get_requests(prompt)[0]


def test_sessions_keep_url_and_key_until_a_sync_and_never_switch_model(panel, model, project):
    tab = panel.add_channel(model.url, "moving").open_session(project, model="moving/beta")
    other_model, edit_fields = Model(), {"path": "/channels/moving/edit/", "key": OTHER_KEY}
    try:
        panel.add_channel(other_model.url, **edit_fields, action="save")
        assert "moving : address, key changed" in get_channels_text(panel)
        assert send_and_get_request(tab, model)["headers"]["authorization"] == f"Bearer {KEY}"
        assert other_model.requests == []
        panel.post("/channels/sync/")
        assert (
            send_and_get_request(tab, other_model)["headers"]["authorization"]
            == f"Bearer {OTHER_KEY}"
        )

        panel.add_channel(other_model.url, **edit_fields, model_ids="alpha")
        expected_error = "The model moving/beta is not in any synced channel. Choose another model."
        assert expected_error in tab.text
        assert tab.send("Hello") == expected_error
        assert len(other_model.requests) == 1
    finally:
        other_model.close()


def test_preset_and_headers_reach_the_provider_and_only_secrets_are_masked(panel, model, project):
    fields = {"form-TOTAL_FORMS": 1, "form-0-id": "deep", "form-0-reasoning": "True"}
    fields |= {"form-0-output": "2k", "headers": f"X-Title: Pilothouse\nX-Gate-Key: {OTHER_KEY}"}
    panel.add_channel(model.url, "relay", compat="qwen", key_source="none", **fields)

    async def echo_secret(request):
        text = json.dumps({"choices": [{"delta": {"content": f"Pilothouse: {OTHER_KEY}"}}]})
        end = json.dumps({"choices": [{"delta": {}, "finish_reason": "stop"}]})
        return web.Response(text=f"data: {text}\n\ndata: {end}\n\n")

    prompt = model.add_script(echo_secret)
    tab = panel.open_session(project, model="relay/deep").run(prompt)
    assert "Pilothouse: [redacted]" in tab.text
    [request] = model.get_requests(prompt)
    assert ("enable_thinking" in request, request["max_tokens"]) == (True, 2000)
    assert request["headers"]["x-gate-key"] == OTHER_KEY
    assert "authorization" not in request["headers"]


def test_key_is_never_exposed_and_survives_rotation_but_not_encryption_key_loss(
    start_panel, model, project
):
    panel = start_panel(WORK_KEY=OTHER_KEY)
    add_arguments = (
        "channel",
        "add",
        "env",
        "--api",
        "openai-completions",
        "--base-url",
        model.url,
    )
    output = panel.run_cli(*add_arguments, "--model", "alpha", "--key-env", "WORK_KEY").stdout
    panel.post("/channels/sync/")
    key_file = panel.data_directory / "secrets/encryption.key"
    old_key = key_file.read_text()
    panel.post("/channels/rotate-key/")
    assert old_key not in key_file.read_text()
    assert "differs" not in get_channels_text(panel)

    tab = panel.open_session(project, "ask", "env/alpha")
    prompt = model.add_script(build_bash_call("env"))
    tab.run(prompt, "allow")
    assert model.get_requests(prompt)[0]["headers"]["authorization"] == f"Bearer {OTHER_KEY}"
    assert "PATH=" in model.get_tool_results(prompt)[0]
    tab.post("change", model="mock/alpha")
    assert send_and_get_request(tab, model)["headers"]["authorization"] == f"Bearer {KEY}"

    paths = ("/channels/", "/channels/mock/edit/", "/channels/env/edit/", "/runtime/", tab.path)
    files = [file for file in panel.directory.rglob("*") if file.is_file()]
    assert panel.find_workers() and {panel.log, tab.history} < set(files)
    contents = {path: panel.get(path).text for path in paths}
    contents |= {file: file.read_text("latin-1") for file in files}
    contents |= {worker: str(worker.environ()) for worker in panel.find_workers()}
    contents |= {"socket": str(tab.operations), "command": output}
    assert [location for location, text in contents.items() if "CANARY" in text] == []

    panel.stop()
    key_file.unlink()
    tab = panel.start().open_tab(tab.id)
    assert "the encryption key was lost. Enter it again" in get_channels_text(panel)
    assert "the encryption key was lost" in tab.run("Hello").text
    edit_fields = {"path": "/channels/mock/edit/"}
    assert "enter the key again" in panel.save_channel(model.url, **edit_fields, key="").text
    panel.add_channel(model.url, **edit_fields)
    assert send_and_get_request(tab, model)["headers"]["authorization"] == f"Bearer {KEY}"


def test_failed_sync_keeps_the_synced_channel(create_panel, model):
    panel = create_panel().start_configured(model)
    [version] = (panel.data_directory / "runtime/versions").glob("1.12*")
    version.unlink()  # Removes only this panel's symlink to the shared runtime.
    panel.save_channel("http://localhost/v2", path="/channels/mock/edit/")
    assert "Saved mock, but not synced. The sync failed" in get_channels_text(panel)
    synced_rows = panel.query("SELECT base_url FROM runtime_manager_syncedchannel")
    assert synced_rows == [{"base_url": model.url}]


def test_channel_commands_add_test_and_list(panel, model):
    add_arguments = ("channel", "add", "cli", "--api", "ollama", "--base-url", model.origin)
    add_result = panel.run_cli(*add_arguments, "--model", "one", "two", input=f"{OTHER_KEY}\n")
    assert f"{model.url}/chat/completions" in add_result.stdout
    test_result = panel.run_cli("channel", "test", "cli", "--model", "two", check=False)
    assert (test_result.returncode, "called no tool" in test_result.stderr) == (1, True)
    assert model.requests[-1]["headers"]["authorization"] == f"Bearer {OTHER_KEY}"
    channels = json.loads(panel.run_cli("channel", "list", "--json").stdout)
    [channel] = [entry for entry in channels if entry["name"] == "cli"]
    assert (channel["models"], channel["synced"], channel["tested"]) == (
        ["one", "two"],
        False,
        False,
    )
    assert (
        "(not synced, test failed)\n  The model answered" in panel.run_cli("channel", "list").stdout
    )
