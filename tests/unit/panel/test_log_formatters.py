"""JSON log formatting and redaction."""

import json
import logging
import sys

from panel.log_formatters import RedactingFormatter
from tests.support.model import KEY


def test_exception_is_logged_as_one_redacted_json_line():
    token, link = "pht_" + "CANARY" * 7 + "x", "/link/" + "CANARY" * 5
    try:
        raise ValueError(f"{KEY} at https://me:CANARY@example.com\nwith {token}")
    except ValueError:
        record = logging.LogRecord("django", logging.ERROR, "", 0, "At %s", (link,), sys.exc_info())
    record.facts = {"run": 3, "address": "https://example.com/?token=CANARY"}
    line = RedactingFormatter().format(record)
    assert "CANARY" not in line
    assert "\n" not in line
    fields = json.loads(line)
    assert (fields["level"], fields["run"]) == ("error", 3)
    assert "ValueError: [redacted] at https://[redacted]@example.com" in fields["message"]
