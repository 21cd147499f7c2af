"""Replaces secret values in text with placeholders, and placeholders with their values."""

import base64
import json
import re
from collections.abc import Callable, Collection, Iterable, Iterator
from dataclasses import replace
from urllib.parse import quote, quote_plus

from django.utils.crypto import salted_hmac

from runtime_manager.common.exceptions import ToolDeniedError
from workbench.policy.secret_detection import Secret, find_secrets_in_output, is_common_text

PLACEHOLDER_PATTERN = re.compile(r"\[secret:[\w.-]{1,60}:(?P<digest>[0-9a-f]{6})\]")
MIN_FRAGMENT_LENGTH = 4
# A shorter value is masked only where it is not part of a longer word.
MIN_UNBOUNDED_LENGTH = 12
_END_TRUNCATION = re.compile(r"\.\.\. \[truncated\]|\n\[The (?:command|tool) was ended")
_START_TRUNCATION = re.compile(r"\[truncated\] \.\.\.")
_ASSIGNED_NAME = re.compile(r"""([\w.-]+)\\?["']?\]?[ \t]*(?:=>?|:)[ \t]*\\?["']?\Z""")

type Span = tuple[int, int, str]
"""The start and end of a value in a text, and the value's name."""


def _compute_digest(value: str) -> str:
    """Keyed, so that the provider cannot test guesses against a placeholder."""
    encoded_value = value.encode(errors="replace")
    return salted_hmac("secret-placeholder", encoded_value, algorithm="sha256").hexdigest()[:6]


def _list_encodings(value: str) -> Iterator[str]:
    data = value.encode(errors="replace")
    yield from (value, quote(data, safe=""), quote(data), quote_plus(data))
    yield from (json.dumps(value)[1:-1], json.dumps(value, ensure_ascii=False)[1:-1])
    yield from (repr(value)[1:-1], value.replace("/", r"\/"), base64.b64encode(data).decode())
    # Within longer base64 text, only the characters that no adjacent byte affects are fixed.
    for offset in range(3):
        encoded = base64.b64encode(bytes(offset) + data).decode()
        if len(fixed := encoded[(offset * 8 + 5) // 6 : (offset + len(data)) * 8 // 6]) >= 10:
            yield fixed


def _is_in_context(secret: Secret, text: str, start: int) -> bool:
    """Whether the secret's name, or the rest of its own line, precedes `start`."""
    if secret.context and text.endswith(secret.context, 0, start):
        return True
    match = _ASSIGNED_NAME.search(text[max(0, start - len(secret.name) - 40) : start])
    # A removed line of a diff starts with "-".
    return match is not None and match[1].lstrip("-") == secret.name


def _is_match(secret: Secret, text: str, start: int) -> bool:
    end = start + len(secret.value)
    before, after = text[max(0, start - 1) : start], text[end : end + 1]
    if secret.context is None:
        is_after_escape = text[max(0, start - 2) : start] == r"\n"
        is_in_word = after.isalnum() or (before.isalnum() and not is_after_escape)
        return len(secret.value) >= MIN_UNBOUNDED_LENGTH or not is_in_word
    if after.isalnum() or after == "_":
        return False
    is_whole_line = before in "\n" and after in "\r\n" and not is_common_text(secret.value)
    return is_whole_line or _is_in_context(secret, text, start)


class SecretMasker:
    """Immutable. `visible_values` are those that the user has allowed to be shown."""

    def __init__(self, secrets: Iterable[Secret] = (), visible_values: Collection[str] = ()):
        self._visible_values = visible_values
        forms: dict[object, Secret] = {}
        for secret in secrets:
            if secret.value in visible_values:
                continue
            if secret.context is not None:
                forms[secret] = secret
                continue
            for encoded_value in _list_encodings(secret.value):
                forms.setdefault(encoded_value, replace(secret, value=encoded_value))
        self._secrets = list(forms.values())

    def mask_text(
        self,
        text: str,
        is_incomplete: bool = False,
        should_mask: Callable[[str], bool] = lambda _: True,
    ) -> str:
        """Text that `is_incomplete` can end within a value. `should_mask` filters the values."""
        parts, position = [], 0
        for start, end, name in self._find_spans(text, is_incomplete):
            if should_mask(value := text[start:end]):
                label = re.sub(r"[^\w.-]+", "_", name)[:60] or "value"
                parts += [text[position:start], f"[secret:{label}:{_compute_digest(value)}]"]
                position = end
        return "".join([*parts, text[position:]])

    def mask_json(self, node: object) -> object:
        if isinstance(node, str):
            return self.mask_text(node)
        if isinstance(node, list):
            return [self.mask_json(child) for child in node]
        if not isinstance(node, dict):
            return node
        is_image = node.get("type") == "image"
        return {
            key: child if is_image and key == "data" else self.mask_json(child)
            for key, child in node.items()
        }

    def restore_values(self, new_text: str, old_text: str) -> str:
        """Replace the placeholders in `new_text`. Each must stand for a value in `old_text`."""
        if not PLACEHOLDER_PATTERN.search(new_text):
            return new_text
        old_values = [old_text[start:end] for start, end, _ in self._find_spans(old_text, False)]
        old_values += [value for value in self._visible_values if value in old_text]
        values = {_compute_digest(value): value for value in old_values}

        def restore_value(match: re.Match[str]) -> str:
            if match[0] in old_text:
                return match[0]
            if match["digest"] not in values:
                raise ToolDeniedError(
                    "secret_placeholder_in_file",
                    "Nothing was written: {placeholder} stands for a masked secret that this file "
                    "does not contain. Load the value from its file or variable at run time, copy "
                    "it with a command that does not print it, or ask the user to enter it.",
                    placeholder=match[0],
                )
            return values[match["digest"]]

        return PLACEHOLDER_PATTERN.sub(restore_value, new_text)

    def _find_spans(self, text: str, is_incomplete: bool) -> list[Span]:
        """Return disjoint spans in order. Overlapping values become one span."""
        spans = list(self._find_fragments(text, is_incomplete))
        detected_secrets = dict.fromkeys(find_secrets_in_output(text))
        for secret in (*self._secrets, *detected_secrets):
            start = text.find(secret.value)
            while start >= 0 and secret.value not in self._visible_values:
                if _is_match(secret, text, start):
                    spans.append((start, start + len(secret.value), secret.name))
                start = text.find(secret.value, start + len(secret.value))
        merged_spans: list[Span] = []
        for start, end, name in sorted(spans, key=lambda span: (span[0], -span[1])):
            if merged_spans and start < merged_spans[-1][1]:
                previous_start, previous_end, previous_name = merged_spans.pop()
                merged_spans.append((previous_start, max(end, previous_end), previous_name))
            else:
                merged_spans.append((start, end, name))
        return merged_spans

    def _find_fragments(self, text: str, is_incomplete: bool) -> Iterator[Span]:
        """Yield the parts of values that a truncation has left."""
        ends = [match.start() for match in _END_TRUNCATION.finditer(text)]
        for end in ends + [len(text)] * is_incomplete:
            for secret in self._secrets:
                prefix = secret.value[: MIN_FRAGMENT_LENGTH if secret.context is None else 1]
                start = text.find(prefix, max(0, end - len(secret.value)), end)
                while start >= 0 and not secret.value.startswith(text[start:end]):
                    start = text.find(prefix, start + 1, end)
                if start >= 0 and (secret.context is None or _is_in_context(secret, text, start)):
                    yield start, end, secret.name
        for start in (match.end() for match in _START_TRUNCATION.finditer(text)):
            for secret in self._secrets:
                suffix = secret.value[-MIN_FRAGMENT_LENGTH:]
                index = text.rfind(suffix, start, start + len(secret.value))
                while index >= 0 and not secret.value.endswith(text[start : index + len(suffix)]):
                    index = text.rfind(suffix, start, index + len(suffix) - 1)
                if index >= 0:
                    yield start, index + len(suffix), secret.name


def reject_placeholders(text: str) -> None:
    """For the arguments of a program, which would take a placeholder for the value."""
    if match := PLACEHOLDER_PATTERN.search(text):
        raise ToolDeniedError(
            "secret_placeholder_in_arguments",
            "Nothing was run: {placeholder} stands for a masked secret and is not its value. "
            "Programs see the real files, so load the value from its file, as in "
            "`set -a; . ./.env; program`, or ask the user.",
            placeholder=match[0],
        )
