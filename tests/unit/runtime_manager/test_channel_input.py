"""Validation of channel input, and model discovery."""

import os
from concurrent.futures import ThreadPoolExecutor

import pytest
from aiohttp import web

from runtime_manager.broker.credentials import PLACEHOLDER_KEY, Credentials
from runtime_manager.broker.providers import Api
from runtime_manager.channels import model_discovery
from runtime_manager.channels.actions import ChannelInput, build_unsaved_channel
from runtime_manager.channels.addresses import build_request_url, clean_base_url
from runtime_manager.channels.credentials import resolve_credentials
from runtime_manager.channels.forms import parse_headers
from runtime_manager.common.exceptions import ApplicationError
from runtime_manager.models import KeySource
from tests.support.model import KEY, Server

ORIGIN = "https://gw.example"
COMPLETIONS_API = Api.OPENAI_COMPLETIONS


def fetch_models(channel):
    """Use a worker thread, because Playwright may keep an event loop in the test thread."""
    with ThreadPoolExecutor() as executor:
        return executor.submit(model_discovery.fetch_models, channel).result()


def build_channel(
    key=KEY, source=KeySource.STORED, url=ORIGIN, api=COMPLETIONS_API, existing=None, headers=()
):
    channel_input = ChannelInput("work", api, url, [], source, key, parse_headers(headers))
    return build_unsaved_channel(channel_input, existing)


@pytest.fixture
def start_server():
    servers = []

    def start_with_handler(respond):
        async def handle_request(request):
            return respond(request)

        servers.append(Server(handle_request))
        return servers[-1].origin

    yield start_with_handler
    for server in servers:
        server.close()


@pytest.mark.parametrize(
    ("api", "raw_input", "expected_path"),
    [
        (COMPLETIONS_API, "/v1/ ", "/v1/chat/completions"),
        (COMPLETIONS_API, "/v1/chat/completions", "/v1/chat/completions"),
        (COMPLETIONS_API, "/api/paas/v4", "/api/paas/v4/chat/completions"),
        (COMPLETIONS_API, "", "/chat/completions"),
        (Api.OPENAI_RESPONSES, "/v1/responses/", "/v1/responses"),
        (Api.ANTHROPIC, "/v1", "/v1/messages"),
        (Api.ANTHROPIC, "/anthropic/v1/messages", "/anthropic/v1/messages"),
        (
            Api.GOOGLE,
            "/v1/models/g:generateContent?alt=sse",
            "/v1/models/MODEL:streamGenerateContent",
        ),
        (Api.OLLAMA, "/", "/v1/chat/completions"),
        (Api.OLLAMA, "/api/chat", "/v1/chat/completions"),
        (Api.OLLAMA, "/ollama/v1", "/ollama/v1/chat/completions"),
        (Api.AZURE, "/", "/openai/v1/responses"),
        (Api.AZURE, "/openai/deployments/a/chat/completions?api-version=1", "/openai/v1/responses"),
        (Api.MISTRAL, "/v1", "/v1/chat/completions"),
    ],
)
def test_url_is_normalized_to_the_base_of_its_protocol(api, raw_input, expected_path):
    assert (
        build_request_url(clean_base_url(f" {ORIGIN}{raw_input}", api), api)
        == ORIGIN + expected_path
    )


@pytest.mark.parametrize(
    "raw_input",
    [
        "gw.example/v1",
        "ftp://gw.example",
        "http://",
        "http://a:port",
        "http://[",
        f"{ORIGIN}?key=1",
    ],
)
def test_invalid_base_url_is_rejected(raw_input):
    with pytest.raises(ApplicationError, match="base URL"):
        clean_base_url(raw_input, COMPLETIONS_API)


def test_blank_values_keep_saved_secrets_until_the_host_changes():
    saved = build_channel(headers=["X-Gate: open-sesame"])
    edited = build_channel("", url=f"{ORIGIN}/v2", existing=saved, headers=["X-Gate:"])
    assert resolve_credentials(edited) == Credentials(KEY, {"X-Gate": "open-sesame"})
    for url in ("https://other.example", "http://gw.example", f"{ORIGIN}:8443"):
        with pytest.raises(ApplicationError, match="host has changed, so enter the key again"):
            build_channel("", url=url, existing=saved)
        with pytest.raises(ApplicationError, match="header X-Gate"):
            build_channel(url=url, existing=saved, headers=["X-Gate:"])


def test_key_reference_is_not_reused_for_another_host_or_source():
    saved = build_channel("WORK_KEY", KeySource.ENVIRONMENT)
    with pytest.raises(ApplicationError, match="host has changed"):
        build_channel("", KeySource.ENVIRONMENT, "https://other.example", existing=saved)
    with pytest.raises(ApplicationError, match="No key is stored"):
        build_channel("", existing=saved)


@pytest.mark.parametrize(
    ("fields", "reason"),
    [
        ({"key": "sk-ab••••cd"}, "masked key"),
        ({"key": "sk-ab...cd"}, "masked key"),
        ({"key": f"OPENAI_API_KEY={KEY}"}, "NAME=value"),
        ({"key": KEY, "source": KeySource.ENVIRONMENT}, "not its value"),
        ({"key": "gsk_fake0123456789abcdefCANARY", "source": KeySource.ENVIRONMENT}, "its value"),
        ({"key": "key.txt", "source": KeySource.FILE}, "full path"),
        ({"headers": [KEY]}, "Name: value"),
    ],
)
def test_misplaced_key_is_rejected_without_echoing_it(fields, reason):
    with pytest.raises(ApplicationError, match=reason) as error_info:
        build_channel(**fields)
    assert "CANARY" not in str(error_info.value)


def test_key_is_optional_or_read_from_a_variable(monkeypatch):
    assert resolve_credentials(build_channel("")).authorize({"X-Api-Key": PLACEHOLDER_KEY}) == {}
    channel = build_channel("${WORK_KEY}", KeySource.ENVIRONMENT)
    with pytest.raises(ApplicationError, match="WORK_KEY is not set"):
        resolve_credentials(channel)
    monkeypatch.setenv("WORK_KEY", KEY)
    assert resolve_credentials(channel).key == KEY


@pytest.mark.parametrize("text", [KEY, f"\ufeff{KEY}\r\n", f'\n"{KEY}" \n\n'])
def test_key_file_tolerates_bom_quotes_and_whitespace(tmp_path, text):
    (tmp_path / "key").write_text(text)
    assert resolve_credentials(build_channel(f'"{tmp_path}/key"', KeySource.FILE)).key == KEY


@pytest.mark.parametrize(
    ("create_file", "reason"),
    [
        (lambda file: None, "is missing"),
        (os.mkfifo, "unreadable"),
        (lambda file: file.write_text('""'), "empty"),
        (lambda file: file.write_text(KEY, "utf-16"), "UTF-16"),
        (lambda file: file.write_text(f"# work\n{KEY}"), "one line"),
    ],
)
def test_unusable_key_file_error_names_the_path(tmp_path, create_file, reason):
    create_file(tmp_path / "key")
    with pytest.raises(ApplicationError, match=f"{tmp_path}/key .*{reason}"):
        resolve_credentials(build_channel(f"{tmp_path}/key", KeySource.FILE))


@pytest.mark.parametrize(
    ("api", "cursor"), [(COMPLETIONS_API, "after"), (Api.ANTHROPIC, "after_id")]
)
def test_model_list_is_paginated_by_last_id(start_server, api, cursor):
    pages = {
        None: {"data": [{"id": "b"}, "odd"], "has_more": True, "last_id": "b"},
        "b": {"data": [{"id": "a", "pricing": {"prompt": "0.000003"}}], "has_more": False},
    }
    url = start_server(lambda request: web.json_response(pages[request.query.get(cursor)]))
    models = fetch_models(build_channel(url=url, api=api))
    assert [(model.id, model.input_price) for model in models] == [("a", 3), ("b", None)]


def test_google_model_list_is_paginated_by_token(start_server):
    embedding_model = {"name": "models/e", "supportedGenerationMethods": ["embedContent"]}
    pages = {
        None: {"models": [embedding_model], "nextPageToken": "2"},
        "2": {"models": [{"name": "models/g", "displayName": "G", "inputTokenLimit": 9000}]},
    }
    url = start_server(lambda request: web.json_response(pages[request.query.get("pageToken")]))
    models = fetch_models(build_channel(url=url, api=Api.GOOGLE))
    assert [(model.id, model.name, model.context) for model in models] == [("g", "G", 9000)]


def test_model_list_omits_non_chat_models(start_server):
    entries = [
        {"id": "text-embedding-3-small"},
        {"id": "whisper-1"},
        {"id": "gpt-4o-mini-tts"},
        {"id": "painter", "architecture": {"output_modalities": ["image"]}},
        {"id": "encoder", "type": "embedding"},
        {"id": "tiny", "context_length": 4095},
        {"id": "router", "pricing": {"prompt": "-1", "completion": "-1"}},
    ]
    models = fetch_models(
        build_channel(url=start_server(lambda _: web.json_response({"data": entries})))
    )
    assert [(model.id, model.input_price) for model in models] == [("router", None)]


def test_redirect_on_the_same_host_is_followed(start_server):
    def respond(request):
        if request.path == "/models":
            return web.Response(status=308, headers={"location": "/v1/models"})
        return web.json_response([{"id": "a"}])

    assert [model.id for model in fetch_models(build_channel(url=start_server(respond)))] == ["a"]


@pytest.mark.parametrize(
    ("response_options", "reason"),
    [
        ({"status": 302, "headers": {"location": "/models"}}, "in a circle"),
        ({"status": 302, "headers": {"location": "http://["}}, "to no address"),
        ({"status": 302, "headers": {"location": "https://other.invalid"}}, "another address"),
        ({"status": 401}, "the channel has none"),
        ({"text": "Ollama is running"}, "did not answer with a list"),
        ({"text": '{"data": []}'}, "lists no models"),
        ({"text": '{"object": "list", "data": null}'}, "lists no models"),
    ],
)
def test_model_list_failure_reports_the_cause(start_server, response_options, reason):
    with pytest.raises(ApplicationError, match=reason):
        fetch_models(
            build_channel("", url=start_server(lambda _: web.Response(**response_options)))
        )
