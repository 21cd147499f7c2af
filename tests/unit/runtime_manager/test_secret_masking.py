"""Detection of generated keys, and masking of secrets in a response stream."""

import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from runtime_manager.broker.credentials import Credentials, StreamMasker, is_generated_key
from tests.support.model import KEY

PLACEHOLDER_KEY = "sk-no-key-required"


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (KEY, True),
        ("AIzaSyFakeFakeFakeCanaryFakeFakeFakeFak", True),
        ("3f2b8c1e-7a4d-4e9b-b6c0-5d1e2f3a4b5c", True),
        (PLACEHOLDER_KEY, False),
        ("your-api-key-goes-here", False),
        ("sk-" + "1" * 48, False),
        ("token-abc123", False),
    ],
)
def test_only_long_random_values_are_generated_keys(value, expected):
    assert is_generated_key(value) is expected


@given(st.lists(st.sampled_from([KEY, KEY[:9], "s", "\n", " é "])), st.integers(1, 50))
def test_masking_does_not_depend_on_chunk_boundaries(parts, chunk_size):
    data, masker = "".join(parts).encode(), StreamMasker(Credentials(KEY), is_failure=False)
    chunks = (data[start : start + chunk_size] for start in range(0, len(data), chunk_size))
    output = b"".join(map(masker.feed, chunks)) + masker.flush()
    assert output == data.replace(KEY.encode(), b"[redacted]")
    assert not (data.endswith(b"\n") and masker.pending)


@pytest.mark.parametrize(
    ("event", "is_error"),
    [
        ({"error": {"message": "production"}}, True),
        ({"type": "error", "message": "production"}, True),
        ({"type": "response.failed", "response": {"error": {"message": "production"}}}, True),
        ({"response": {"error": None, "instructions": "production"}}, False),
        ({"delta": {"content": '{"error": "production"}'}}, False),
    ],
)
def test_error_inside_a_stream_is_masked_as_an_error(event, is_error):
    masker = StreamMasker(Credentials(headers={"X-Environment": "production"}), is_failure=False)
    output = masker.feed(f"data: production\n\ndata: {json.dumps(event)}\n\n".encode())
    assert output.count(b"production") == (1 if is_error else 2)
