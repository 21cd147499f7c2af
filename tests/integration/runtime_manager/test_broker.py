"""The broker passes responses unchanged, apart from masked secrets."""

import json

import pytest

from tests.support.model import build_call, build_error_handler

PLACEHOLDER_KEY = "sk-no-key-required"


def test_header_values_and_placeholder_keys_are_masked_in_errors_only(panel, model, project):
    panel.add_channel(model.url, "staged", key=PLACEHOLDER_KEY, headers="X-Environment: production")
    content = f'env = "production"\nkey = "{PLACEHOLDER_KEY}"\n'
    error = build_error_handler(400, {"message": f"No {PLACEHOLDER_KEY} in production"})
    prompt = model.add_script(build_call("write", path="settings.py", content=content), error)
    tab = panel.open_session(project, "ask", "staged/alpha").run(prompt, "allow")
    assert (project / "settings.py").read_text() == content
    assert "It said: No [redacted] in [redacted]" in tab.text


def build_upstream_error(message):
    raw = json.dumps({"error": {"message": message, "type": "invalid_request_error"}})
    return {"message": "Bad request", "code": 400, "metadata": {"raw": raw, "provider_name": "A"}}


@pytest.mark.parametrize(
    ("status", "error", "expected"),
    [
        (402, {"message": "Insufficient Balance"}, "has too little credit (402)"),
        (429, {"message": "Check your plan", "code": "insufficient_quota"}, "too little credit"),
        (429, {"message": "Insufficient balance"}, "too little credit (429)"),
        (400, {"message": "Your credit balance is too low"}, "has too little credit (400)"),
        (400, {"message": "API key not valid."}, "did not accept the key (400)"),
        (
            403,
            {"message": 'It requires moderation. Your input was flagged for "violence"'},
            "Content moderation at 127.0.0.1 blocked the request (403)",
        ),
        (
            400,
            build_upstream_error("Unsupported image type"),
            "(400). It said: Unsupported image type",
        ),
    ],
)
def test_pi_receives_the_error_body_and_the_page_shows_the_cause(
    panel, model, project, status, error, expected
):
    tab = panel.open_session(project, model="mock/alpha")
    tab.run(model.add_script(build_error_handler(status, error)))
    assert (tab.status, expected in tab.text) == ("failed", True)
    entries = [json.loads(line) for line in tab.history.read_text().splitlines()]
    replies = [
        entry["message"] for entry in entries if entry.get("message", {}).get("role") == "assistant"
    ]
    (recorded,) = (reply["errorMessage"] for reply in replies)
    assert recorded.startswith(str(status))
    assert error["message"][:20] in recorded and "127.0.0.1" not in recorded
