"""Formats redacted log lines: as text for a terminal, and otherwise as JSON."""

import json
import logging
import sys
from datetime import UTC, datetime

from runtime_manager.common.redaction import redact


class RedactingFormatter(logging.Formatter):
    """Each entry of `extra={"facts": {...}}` becomes a field of the log line."""

    def format(self, record: logging.LogRecord) -> str:
        timestamp = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        message = redact(super().format(record))
        fields = {
            name: value if isinstance(value, int | float) else redact(str(value))
            for name, value in getattr(record, "facts", {}).items()
        }
        if sys.stderr.isatty():
            formatted_fields = "".join(f" {name}={value}" for name, value in fields.items())
            return f"{timestamp} {record.levelname} {message}{formatted_fields}"
        base_fields = {"time": timestamp, "level": record.levelname.lower(), "logger": record.name}
        return json.dumps(base_fields | {"message": message} | fields)
