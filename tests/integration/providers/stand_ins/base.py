"""The base class and encoding helpers of all stand-ins."""

import base64
import hashlib
import json

CREATED_AT = 1_790_000_000
DELTA_LENGTH = 12


class RequestRejected(Exception):
    def __init__(self, status, body):
        self.status, self.body = status, body


class StandIn:
    """One endpoint of a provider. An instance serves one job."""

    key_header = "authorization"
    key_prefix = "Bearer "

    def check_key(self, request, key):
        if request.headers.get(self.key_header) != self.key_prefix + key:
            raise self.build_key_error()

    def build_key_error(self):
        raise NotImplementedError

    def validate_request(self, request):
        """Raise RequestRejected for a request that the provider rejects."""
        raise NotImplementedError

    def stream_reply(self, request, reply, reply_id):
        """Yield the encoded server-sent events."""
        raise NotImplementedError


def encode_event(data, name=None, newline="\n"):
    lines = [*([f"event: {name}"] if name else []), f"data: {json.dumps(data, ensure_ascii=False)}"]
    return (newline.join(lines) + newline * 2).encode()


def encode_typed_event(event_type, **fields):
    return encode_event({"type": event_type, **fields}, event_type)


def split_deltas(text):
    return [text[start : start + DELTA_LENGTH] for start in range(0, len(text), DELTA_LENGTH)]


def compute_signature(text):
    """An opaque value that a stand-in can verify when the client sends it back."""
    return base64.b64encode(hashlib.sha384(text.encode()).digest()).decode()
