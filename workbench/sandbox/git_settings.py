"""Parses and edits Git config content, and tells which changes cannot make Git run a program."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from runtime_manager.common.exceptions import ToolDeniedError
from workbench.git import run_git_config, run_untrusted_git

Settings = dict[str, list[str]]
"""Values by key. As a set of changes, an empty list removes its key."""

MAX_CHANGED_VALUES = 200
_PLAIN_KEY = re.compile(
    r"user\.(name|email)|init\.defaultbranch|pull\.(rebase|ff)|push\.(default|autosetupremote)"
    r"|core\.(filemode|ignorecase|autocrlf|safecrlf|eol|quotepath|whitespace|sparsecheckout)"
    r"|fetch\.prune|merge\.(ff|conflictstyle)|rebase\.auto(stash|squash)|rerere\.enabled|gc\.auto"
    r"|(advice|color)\.[\w.]+|remote\..+\.(fetch|tagopt|prune)|submodule\..+\.active"
    r"|branch\..+\.(merge|rebase|description|vscode-merge-base)"
)
_URL_KEY = re.compile(r"remote\..+\.(url|pushurl)|submodule\..+\.url")
_REMOTE_NAME_KEY = re.compile(r"branch\..+\.remote")
# Not a local path, because a push there runs that repository's hooks, and not `helper::address`.
_NETWORK_URL = re.compile(
    r"(https?|ssh|git)://\w[\w.:@%~+-]*(/[\w./@%~+-]*)?"
    r"|(\w[\w.-]*@)?\w[\w.-]*:(?!//)[\w/~][\w./~+-]*",
    re.ASCII,
)


@contextmanager
def _create_config_file(content: bytes) -> Iterator[Path]:
    with TemporaryDirectory() as directory:
        (file := Path(directory, "config")).write_bytes(content)
        yield file


def parse_settings(content: bytes) -> Settings:
    """Includes are not followed. Raises ApplicationError if `content` is invalid."""
    with _create_config_file(content) as file:
        output = run_untrusted_git(Path("/"), "config", "--file", str(file), "--list", "-z")
    settings: Settings = {}
    for entry in os.fsdecode(output).split("\0")[:-1]:
        key, separator, value = entry.partition("\n")
        settings.setdefault(key, []).append(value if separator else "true")
    return settings


def diff_settings(before: Settings, after: Settings) -> Settings:
    return {key: after.get(key, []) for key in before | after if before.get(key) != after.get(key)}


def _redirects(current: Settings, key: str, values: list[str]) -> bool:
    """Whether the user's next fetch or push would go somewhere else than before."""
    if _URL_KEY.fullmatch(key):
        return bool(values) and f"{key.rpartition('.')[0]}.url" in current
    return bool(_REMOTE_NAME_KEY.fullmatch(key) and values) and key in current


def select_plain_changes(current: Settings, changes: Settings) -> Settings:
    """Return the `changes` to `current` that need no approval."""
    plain_changes = {}
    changes = {
        key: values for key, values in changes.items() if not _redirects(current, key, values)
    }
    for key, values in changes.items():
        # Git takes the name of a remote without a URL for a path, so a removal is not plain.
        is_url = _URL_KEY.fullmatch(key) and (values or not key.startswith("remote."))
        if _PLAIN_KEY.fullmatch(key) or (is_url and all(map(_NETWORK_URL.fullmatch, values))):
            plain_changes[key] = values
    merged = current | plain_changes
    return plain_changes | {
        key: values
        for key, values in changes.items()
        if _REMOTE_NAME_KEY.fullmatch(key)
        and all(name == "." or merged.get(f"remote.{name}.url") for name in values)
    }


def apply_settings(content: bytes, changes: Settings) -> bytes:
    """Git makes each edit, so no byte of a command's own file reaches the result."""
    if not changes:
        return content
    if len(changes) + sum(map(len, changes.values())) > 2 * MAX_CHANGED_VALUES:
        raise ToolDeniedError(
            "too_many_git_settings",
            "One command can change up to {max_count} settings. Use several commands.",
            max_count=MAX_CHANGED_VALUES,
        )
    current = parse_settings(content)
    with _create_config_file(content) as file:
        for key, values in changes.items():
            if key in current:
                run_git_config("--file", file, "--unset-all", "--", key)
            for value in values:
                run_git_config("--file", file, "--add", "--", key, value)
        result = file.read_bytes()
    expected = {key: values for key, values in (current | changes).items() if values}
    if mismatches := diff_settings(expected, parse_settings(result)):
        raise ToolDeniedError(
            "git_setting_rejected", "Git rejects {keys}. Correct it.", keys=", ".join(mismatches)
        )
    return result
