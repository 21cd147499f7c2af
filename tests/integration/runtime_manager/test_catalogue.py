"""Model resolution from the catalogue of the real Pi."""

import json

import pytest

from runtime_manager.channels.model_resolution import build_provider
from runtime_manager.channels.presets import list_presets
from runtime_manager.models import ModelChannel
from runtime_manager.pi.probe import create_probe_directory, start_probe
from runtime_manager.runtime.state import get_active_runtime
from tests.support.model import KEY
from tests.support.runtime import share_runtime
from tests.support.waiting import run_coroutine

GATEWAY = "https://gateway.example/v1"
OPENAI = {"provider": "openai", "base_url": "https://api.openai.com/v1"}


@pytest.fixture
def runtime(configure, tmp_path):
    share_runtime(tmp_path / "runtime")
    configure(runtime_dir=tmp_path / "runtime")
    return get_active_runtime()


@pytest.fixture
def resolve_model(runtime):
    def resolve_spec(spec, **fields):
        return build_provider(ModelChannel(name="work", model_list=[spec], **fields)).models[0]

    return resolve_spec


def test_provider_supplies_limits_prices_and_thinking_levels(resolve_model):
    model = resolve_model({"id": "gpt-5.5"}, **OPENAI)
    assert (model.api, model.context_window, model.images) == ("openai-responses", 272_000, True)
    assert model.thinking_levels == ("off", "low", "medium", "high", "xhigh")
    assert [model.clamp_thinking_level(level) for level in ("minimal", "max")] == ["low", "xhigh"]
    assert model.definition["cost"]["tiers"][0]["input"] == 10
    assert model.is_built_in


def test_entered_values_override_every_price_tier(resolve_model):
    spec = {"id": "gpt-5.5", "context": 100_000, "images": False, "input_price": 1}
    model = resolve_model(spec, **OPENAI, api="openai-completions")
    assert (model.api, model.context_window, model.images) == ("openai-completions", 100_000, False)
    cost = model.definition["cost"]
    assert [(tier["input"], tier["output"]) for tier in (cost, *cost["tiers"])] == [
        (1, 30),
        (1, 45),
    ]
    assert cost["cacheRead"] == pytest.approx(0.1)


def test_zero_price_applies_to_cached_tokens(resolve_model):
    model = resolve_model(
        {"id": "deepseek-v4-pro", "input_price": 0, "output_price": 0}, base_url=GATEWAY
    )
    assert set(model.definition["cost"].values()) == {0}


@pytest.mark.parametrize("origin", ["https://openrouter.ai", "https://eu.openrouter.ai"])
def test_claude_on_openrouter_uses_its_own_protocol_and_path(resolve_model, origin):
    spec = {"id": "anthropic/claude-opus-4.8"}
    model = resolve_model(spec, provider="openrouter", base_url=f"{origin}/api/v1")
    assert (model.api, model.base_url) == ("anthropic-messages", f"{origin}/api")


@pytest.mark.parametrize(
    "model_id", ["claude-opus-4-8", "anthropic/claude-opus-4-8", "claude-opus-4-8-20260528"]
)
def test_gateway_model_is_resolved_by_id(resolve_model, model_id):
    model = resolve_model({"id": model_id}, base_url=GATEWAY)
    assert (model.api, model.base_url) == ("anthropic-messages", "https://gateway.example")
    assert model.definition["compat"]["forceAdaptiveThinking"]
    translated = resolve_model({"id": model_id}, base_url=GATEWAY, api="openai-completions")
    assert (translated.context_window, translated.definition["cost"]["input"]) == (10**6, 5)
    assert translated.definition["compat"] == {"supportsDeveloperRole": False}


@pytest.mark.parametrize(
    ("spec", "fields", "has_price"),
    [
        ({"id": "in-house"}, {"base_url": GATEWAY}, False),
        ({"id": "in-house", "input_price": 0, "output_price": 0}, {"base_url": GATEWAY}, True),
        ({"id": "openrouter/auto"}, {"base_url": "https://openrouter.ai/api/v1"}, False),
        ({"id": "openai/gpt-oss-120b"}, {"base_url": GATEWAY}, True),
        ({"id": "openai/gpt-oss-120b"}, {"base_url": GATEWAY, "provider": "vllm"}, False),
    ],
)
def test_unknown_price_is_not_zero(resolve_model, spec, fields, has_price):
    assert resolve_model(spec, **fields).has_price is has_price


def test_pi_accepts_every_preset_and_agrees_on_thinking_levels(runtime):
    presets = [preset for preset in list_presets() if not preset.local]
    ids = {preset.id for preset in presets}
    assert {"anthropic", "azure", "mistral", "groq"} <= ids
    assert not ids & {"amazon-bedrock", "openai-codex"}
    # At another address, every definition goes through models.json.
    channels = (
        ModelChannel(name=preset_id, provider=preset_id, base_url=GATEWAY, all_models=True)
        for preset_id in ids
    )
    providers = list(map(build_provider, channels))
    samples = {m.thinking_levels: (p, m) for p in providers for m in p.models if m.reasoning}

    async def query_pi():
        with create_probe_directory() as directory:
            async with start_probe(runtime, providers, directory) as probe:
                levels = []
                for provider, model in samples.values():
                    await probe.agent.set_model(provider, model.id)
                    reply = await probe.agent.pi.call("get_available_thinking_levels")
                    levels.append(tuple(reply["levels"]))
                return (await probe.agent.pi.call("get_available_models"))["models"], levels

    listed_models, levels = run_coroutine(query_pi())
    assert levels == list(samples)
    assert {(m["provider"], m["id"], m["baseUrl"]) for m in listed_models} == {
        (provider.pi_name, model.id, model.base_url)
        for provider in providers
        for model in provider.models
    }


def list_models(panel):
    return {
        m["reference"]: m for m in json.loads(panel.run_cli("channel", "models", "--json").stdout)
    }


def test_provider_needs_only_a_key_and_the_default_model_is_unchanged(create_panel):
    panel = create_panel()
    add_arguments = ("channel", "add")
    panel.run_cli(*add_arguments, "openai", "--provider", "openai", input=KEY)
    panel.run_cli(*add_arguments, "groq", "--provider", "groq", input=KEY)
    panel.run_cli("channel", "sync")
    default_model = panel.run_cli("channel", "default").stdout
    assert default_model.startswith("openai/gpt-")
    for name in ("anthropic", "anthropic-2"):
        panel.run_cli(*add_arguments, name, "--provider", "Anthropic", input=KEY)
    prices = ("--input-price", "$2,50", "--context", "200k")
    panel.run_cli("channel", "set-model", "anthropic/claude-opus-4-8", *prices)
    panel.run_cli("channel", "sync")
    assert panel.run_cli("channel", "default").stdout == default_model
    models = list_models(panel)
    assert [
        (models[f"{name}/claude-opus-4-8"][field])
        for name in ("anthropic", "anthropic-2")
        for field in ("context", "input_price", "output_price")
    ] == [200_000, 2.5, 25, 10**6, 5, 25]


def test_api_adds_a_provider_and_sets_prices(panel):
    def put_channel(**body):
        return api.put("/channels/router", json=body)

    with panel.open_api_client() as api:
        assert "has no provider" in put_channel(provider="nobody", key=KEY).text
        assert "OpenRouter needs a key" in put_channel(provider="openrouter").text
        assert "your own value for {RESOURCE}" in put_channel(provider="azure", key=KEY).text
        assert len(put_channel(provider="openrouter", key=KEY).json()["models"]) > 100
        path = "/channels/router/models/openrouter/auto"
        api.patch(path, json={"input_price": 1, "output_price": 2})
        changed = api.patch(path, json={"output_price": None, "context": 50_000}).json()
        assert (changed["input_price"], changed["output_price"]) == (1, None)
        assert "8,192" in api.patch(path, json={"context": 4096}).text
        assert api.patch(path, json={"context": 10**30}).status_code == 422
        assert api.patch(f"{path}-missing", json={"context": 50_000}).status_code == 404
        api.post("/models/sync").raise_for_status()
    model = list_models(panel)["router/openrouter/auto"]
    assert (model["context"], model["input_price"]) == (50_000, 1)
