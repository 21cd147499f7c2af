"""Extracts the named values of a secret file, whatever its format."""

import csv
import io
import json
import re
import tomllib
from collections.abc import Iterator
from contextlib import suppress
from pathlib import PurePosixPath

import webencodings

type Assignment = tuple[str, str]
"""A name and its value."""

_QUOTED = r""""(?P<double>(?:[^"\\\n]|\\.)*)"|'(?P<single>[^'\n]*)'"""
# INI, HCL, properties and Git config, and also comments and files with a syntax error.
_ASSIGNMENT_LINE = re.compile(
    r"""^[ \t#;-]*+(?://\S*:(?=_))?(?://[ \t]*)?(?:(?:export|set)[ \t]+)?["']?(?P<name>[\w.-]++)"""
    rf"""["']?[ \t]*(?:=|:(?!//))[ \t]*(?:{_QUOTED}|(?P<bare>[^\n]*))""",
    re.MULTILINE,
)
# An inline HCL object, or PHP's define('NAME', 'value').
_INLINE_ASSIGNMENT = re.compile(
    rf"""(?:[{{,]\s*["']?|define\(\s*["'])(?P<name>[\w.-]++)["']?\s*[=:,]\s*(?:{_QUOTED})"""
)
_HEREDOC = re.compile(r"\b([\w-]+)[ \t]*=[ \t]*<<-?(\w+)\n(.*?)\n\s*\2\b", re.DOTALL)
_STRING_LIST = re.compile(r'\b([\w-]+)[ \t]*=[ \t]*\[((?:\s*"[^"\n]*",?)+)\s*\]')
_NETRC_PASSWORD = re.compile(rf"\b(?:password|account)\s+(?:{_QUOTED}|(?P<bare>\S+))")
_PGPASS_PASSWORD = re.compile(r"^(?:(?:[^:\\\n]|\\.)*:){4}(.+)$", re.MULTILINE)
_SINGLE_VALUE_FILE = re.compile(
    r"(?:\.(?:key|enc|ppk)|/\.vault[^/]*|/\.?secrets/[^/.]+|(?:secret|credential)[^.]*\.txt"
    r"|/\.?secrets?)\Z"
)
# A line that is not a comment, a PEM boundary or an assignment.
_VALUE_LINE = re.compile(r"^(?!#|-----|[\w. -]+[=:] *[^=\s-]).+", re.MULTILINE)
_DOTENV_FILE = re.compile(r"\.env|\.flaskenv|\.dev\.vars|\A\.secrets?\Z")


def decode_secret_file(content: bytes) -> str:
    """Decode as tool output is decoded, unless a BOM says otherwise. Binary content gives ""."""
    text: str = webencodings.decode(content, "utf-8")[0]
    return "" if "\0" in text else re.sub(r"\r\n?", "\n", text)


def parse_assignments(relative_path: str, text: str) -> Iterator[Assignment]:
    """Yield each value as a program loads it, and as the file spells it. Duplicates are likely."""
    path = PurePosixPath("/", relative_path.lower())
    if path.name.endswith("netrc"):
        yield from (("password", _get_value(match)) for match in _NETRC_PASSWORD.finditer(text))
    elif "pgpass" in path.name:
        for password in _PGPASS_PASSWORD.findall(text):
            yield from (("password", password), ("password", re.sub(r"\\(.)", r"\1", password)))
    elif path.name == ".htpasswd":
        yield from (("password", line.partition(":")[2]) for line in text.splitlines())
    elif _SINGLE_VALUE_FILE.search(str(path)):
        name = f"{path.stem.lstrip('.')}.secret"
        yield from ((name, line) for line in _VALUE_LINE.findall(text))
    # The line patterns below still apply to a document that its parser rejects.
    with suppress(ValueError, RecursionError, csv.Error):
        yield from _walk_document("", _load_document(path, text), set())
    for pattern in (_ASSIGNMENT_LINE, _INLINE_ASSIGNMENT):
        yield from ((match["name"], _get_value(match)) for match in pattern.finditer(text))
    if path.suffix == ".tfvars":
        yield from ((name, value) for name, _, value in _HEREDOC.findall(text))
        for name, items in _STRING_LIST.findall(text):
            yield from ((name, item) for item in re.findall(r'"([^"]*)"', items))


def _get_value(match: re.Match[str]) -> str:
    bare_value = match.groupdict().get("bare") or ""
    return match["double"] or match["single"] or re.split(r"\s[#;]", f" {bare_value}")[0].strip()


def _load_document(path: PurePosixPath, text: str) -> object:
    # The parsers are imported lazily to save memory.
    if text.lstrip().startswith("{"):
        return json.loads(text, parse_int=str)
    if path.suffix == ".toml":
        return tomllib.loads(text)
    if path.suffix == ".csv":
        return list(csv.DictReader(io.StringIO(text)))
    if path.suffix in (".yml", ".yaml") or "kube" in str(path):
        import yaml

        with suppress(yaml.YAMLError):
            return list(yaml.load_all(text, yaml.BaseLoader))  # Constructs only strings.
    elif _DOTENV_FILE.search(path.name):
        from dotenv.parser import parse_stream

        return [{binding.key: binding.value} for binding in parse_stream(io.StringIO(text))]
    return None


def _walk_document(name: str, node: object, visited_ids: set[int]) -> Iterator[Assignment]:
    """`visited_ids` bounds the work for YAML aliases."""
    if isinstance(node, str):
        yield name, node
    elif isinstance(node, dict | list) and id(node) not in visited_ids:
        visited_ids.add(id(node))
        if isinstance(node, list):
            children = [(name, child) for child in node]
        else:
            # Terraform and Kubernetes write {"name": ..., "value": ...} or NAME: {"value": ...}.
            value_name = str(node.get("name", name))
            children = [
                (value_name if key in ("value", "result") else str(key), child)
                for key, child in node.items()
            ]
        for child_name, child in children:
            yield from _walk_document(child_name, child, visited_ids)
