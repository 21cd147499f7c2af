"""Identifying local servers and querying the context that they have loaded."""

from contextlib import ExitStack, closing

import aiohttp
import pytest
from yarl import URL

from runtime_manager.channels.local_servers import (
    SERVER_INFO,
    LoadedModel,
    LocalServer,
    identify_server,
    query_model,
)
from runtime_manager.common.exceptions import UnavailableError
from tests.support.local_servers import LocalStandIn
from tests.support.waiting import run_coroutine

OLLAMA, LM_STUDIO = LocalServer.OLLAMA, LocalServer.LM_STUDIO
LLAMA_CPP, VLLM = LocalServer.LLAMA_CPP, LocalServer.VLLM
MODEL_ID = "acme/coder+v2:8b"
ON_DEMAND_SERVERS = [
    (OLLAMA, {}),
    (LM_STUDIO, {}),
    (LM_STUDIO, {"legacy": True}),
    (LLAMA_CPP, {"router": True}),
]
OLLAMA_DETAILS = {
    "modelfile": "# FROM coder:latest\nFROM /blobs/sha256-01\n",
    "model_info": {"general.architecture": "qwen3", "qwen3.context_length": 40_960},
}


async def request_json(url, body):
    async with aiohttp.request("GET" if body is None else "POST", url, json=body) as response:
        return await response.json() if response.ok else {}


def query_fake_server(fake_server, *, model_id=None, base_url=None):
    server, model_id = LocalServer(fake_server.server_id), model_id or fake_server.model_id
    return run_coroutine(query_model(server, request_json, base_url or fake_server.url, model_id))


def query_replies(server, replies, model_id="coder"):
    """`replies` maps a path to a body, or to a function of the request body. Other paths raise."""

    async def get_reply(url, body):
        reply = replies[url.path]
        return reply(body) if callable(reply) else reply

    return run_coroutine(query_model(server, get_reply, "http://server.invalid/v1", model_id))


@pytest.fixture
def start_server():
    with ExitStack() as stack:
        yield lambda server, model_id=MODEL_ID, **options: stack.enter_context(
            closing(LocalStandIn(server, model_id, 4096, **options))
        )


def test_default_ports():
    ports = {server: URL(info.base_url).port for server, info in SERVER_INFO.items()}
    assert ports == {OLLAMA: 11434, LM_STUDIO: 1234, LLAMA_CPP: 9931, VLLM: 8000}


@pytest.mark.parametrize("model_id", ["coder", MODEL_ID, "hf.co/acme/coder-GGUF:Q4_K_M"])
@pytest.mark.parametrize("server", LocalServer)
def test_model_list_identifies_server(start_server, server, model_id):
    url = URL(start_server(server, model_id).url) / "models"
    assert identify_server(run_coroutine(request_json(url, None))) is server


@pytest.mark.parametrize(
    "entries",
    [
        None,
        [],
        "text",
        [None, {"id": 1, "owned_by": []}],
        [{"id": "gpt-5.5", "owned_by": "system"}],
        [{"id": "ft:gpt-4o:acme::1", "owned_by": "acme"}],
        [{"id": "openai/gpt-5.5", "owned_by": "openai"}],
        [{"id": "qwen/qwen3:free", "context_length": 40_960}],
        [{"id": "gemma4:31b", "owned_by": "ollama"}],  # Ollama's hosted API.
        [{"id": "coder:8b", "owned_by": "library"}, {"id": "gpt-5.5", "owned_by": "openai"}],
    ],
)
def test_other_model_lists_are_not_identified(entries):
    assert identify_server({"object": "list", "data": entries}) is None


@pytest.mark.parametrize("server", LocalServer)
def test_context_follows_server_setting_without_generating(start_server, server):
    fake_server = start_server(server)
    assert query_fake_server(fake_server).context == 4096
    assert len(fake_server.requests) <= (3 if server is OLLAMA else 1)
    fake_server.context = 65_536
    assert query_fake_server(fake_server).context == 65_536
    assert fake_server.chat_requests == []


@pytest.mark.parametrize("suffix", ["", "/", "/v1", "/v1/"])
@pytest.mark.parametrize("server", LocalServer)
def test_base_url_keeps_proxy_prefix(start_server, server, suffix):
    fake_server = start_server(server, prefix="/v1/gpu")
    base_url = f"{fake_server.origin}/v1/gpu{suffix}"
    assert query_fake_server(fake_server, base_url=base_url).context == 4096


@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("server", LocalServer)
def test_image_support(start_server, server, images):
    expected = LoadedModel(4096, None if server is VLLM else images)
    assert query_fake_server(start_server(server, images=images)) == expected


@pytest.mark.parametrize(("server", "options"), ON_DEMAND_SERVERS)
def test_model_is_loaded_on_demand(start_server, server, options):
    fake_server = start_server(server, loaded=False, **options)
    assert query_fake_server(fake_server).context == 4096


@pytest.mark.parametrize(("server", "options"), ON_DEMAND_SERVERS[1:])
def test_disabled_autoload_is_respected(start_server, server, options):
    fake_server = start_server(server, loaded=False, autoload=False, **options)
    assert query_fake_server(fake_server).context is None
    assert not fake_server.loaded


@pytest.mark.parametrize(("server", "options"), [*ON_DEMAND_SERVERS, (VLLM, {})])
def test_unknown_model_has_no_values(start_server, server, options):
    fake_server = start_server(server, **options)
    assert query_fake_server(fake_server, model_id="missing") == LoadedModel()
    assert fake_server.chat_requests == []


@pytest.mark.parametrize("model_id", ["coder", "coder:latest", "Coder"])
def test_ollama_default_tag_and_case(start_server, model_id):
    fake_server = start_server(OLLAMA, "coder:latest")
    assert query_fake_server(fake_server, model_id=model_id).context == 4096


def test_ollama_ignores_num_ctx_of_another_client(start_server):
    fake_server = start_server(OLLAMA)
    body = {"model": MODEL_ID, "options": {"num_ctx": 131_072}}
    assert run_coroutine(request_json(URL(fake_server.origin) / "api/chat", body))["done"]
    assert query_fake_server(fake_server).context == 4096


@pytest.mark.parametrize(
    ("model_id", "fields"),
    [("coder:cloud", {}), ("coder:480b-cloud", {}), ("coder", {"remote_host": "cloud.invalid"})],
)
def test_ollama_cloud_model_has_maximum_context_without_loading(model_id, fields):
    assert query_replies(OLLAMA, {"/api/show": OLLAMA_DETAILS | fields}, model_id).context == 40_960


def test_ollama_runner_shared_with_another_model():
    other_details = {"modelfile": "FROM /blobs/sha256-02\n"}
    runners = [
        {"name": "other:latest", "context_length": 2048},
        {"name": "original:latest", "context_length": 8192},
    ]
    replies = {
        "/api/show": lambda body: other_details if "other" in body["model"] else OLLAMA_DETAILS,
        "/api/chat": {"done": True},
        "/api/ps": {"models": runners},
    }
    assert query_replies(OLLAMA, replies).context == 8192


@pytest.mark.parametrize(
    ("model_id", "expected"), [("large", 65_536), ("coder", 8192), ("coder@q4_k_m", 8192)]
)
def test_lm_studio_with_several_instances(model_id, expected):
    instances = [
        {"id": "large", "config": {"context_length": 65_536}},
        {"id": "small", "config": {"context_length": 8192}},
    ]
    replies = {"/api/v1/models": {"models": [{"key": "coder", "loaded_instances": instances}]}}
    assert query_replies(LM_STUDIO, replies, model_id).context == expected


def test_vllm_adapter_has_context_of_base_model():
    entries = [
        {"id": "base", "owned_by": "vllm", "parent": None, "max_model_len": 8192},
        {"id": "coder", "owned_by": "vllm", "parent": "base", "max_model_len": None},
    ]
    assert identify_server({"data": entries}) is VLLM
    assert query_replies(VLLM, {"/v1/models": {"data": entries}}).context == 8192


def generate_mutations(value):
    """Yield copies of a JSON value, each with one nested value replaced by an invalid one."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            for replacement in (None, True, -1, 0.5, "", [[]], {}, *generate_mutations(value[key])):
                mutation = value.copy()
                mutation[key] = replacement
                yield mutation


@pytest.mark.parametrize(("server", "options"), [*ON_DEMAND_SERVERS, (VLLM, {})])
def test_malformed_replies_never_raise_or_give_another_context(start_server, server, options):
    fake_server = start_server(server, **options)
    replies = {}

    async def record_reply(url, body):
        replies[url.path] = await request_json(url, body)
        return replies[url.path]

    async def query_mutation(path, mutation):
        async def get_reply(url, body):
            return mutation if url.path == path else replies.get(url.path, {})

        return await query_model(server, get_reply, fake_server.url, MODEL_ID)

    async def collect_contexts():
        await query_model(server, record_reply, fake_server.url, MODEL_ID)
        return {
            (await query_mutation(path, mutation)).context
            for path, reply in replies.items()
            for mutation in ({}, *generate_mutations(reply))
        }

    assert run_coroutine(collect_contexts()) == {4096, None}


@pytest.mark.parametrize("server", LocalServer)
def test_connection_error_propagates(server):
    async def raise_connection_error(url, body):
        raise UnavailableError("connection_refused", "Connection refused.")

    with pytest.raises(UnavailableError, match="Connection refused"):
        run_coroutine(
            query_model(server, raise_connection_error, "http://server.invalid/v1", "coder")
        )
