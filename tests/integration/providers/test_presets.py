"""Each hosted preset sends the same request as bare Pi, with the key in the same header."""

from urllib.parse import urlsplit

from tests.integration.providers.comparison import assert_same_requests
from tests.integration.providers.jobs import KEY
from tests.integration.providers.testbed import PLACEHOLDER_VALUES


def test_hosted_presets_match_bare_pi(testbed, subtests):
    presets = [preset for preset in testbed.list_presets() if not preset["local"]]
    base_urls = {
        preset["id"]: preset["base_url"].format_map(PLACEHOLDER_VALUES) for preset in presets
    }
    assert {"anthropic", "openai", "google", "openrouter", "deepseek", "azure"} <= set(base_urls)

    bare_exchanges, panel_exchanges = testbed.probe_presets(presets)

    for (provider, model), exchanges in bare_exchanges.items():
        with subtests.test(f"{provider}/{model}"):
            assert_same_requests(exchanges, panel_exchanges[provider, model])
            (request,) = [exchange.request for exchange in panel_exchanges[provider, model]]
            assert urlsplit(request.url).netloc == urlsplit(base_urls[provider]).netloc
            assert any(KEY in value for value in request.headers.values())
    assert {provider for provider, _ in bare_exchanges} == set(base_urls)
