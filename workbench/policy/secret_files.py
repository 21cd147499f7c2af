"""Detects secret files. Reading or overwriting one needs approval, and searches exclude them."""

import os
import re
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from pathlib import Path, PurePath

from pathspec import GitIgnoreSpec

from runtime_manager.common.exceptions import ApplicationError
from workbench.filesystem import read_file
from workbench.policy.path_patterns import build_exact_pattern

# Searches exclude these names in every directory. They exclude other secret files by their paths.
SEARCH_EXCLUDED_PATTERNS = (
    *(".env", ".env.*", ".env-*", "*.env", ".envrc", ".netrc", ".npmrc", ".pypirc"),
    *("id_rsa", "id_dsa", "id_ecdsa*", "id_ed25519*", "*.key", "*.p12", "*.pfx", "*.ppk", "*.jks"),
)
_DATA_SUFFIX = r"\.(?:ya?ml|json|toml|ini|properties|cfg|conf|txt)"
# These expressions match the end of a lowercase path, from the start of a path component.
_SECRET_FILE_EXPRESSIONS = (
    r"\.env[._-][^/]*|\.envrc|\.flaskenv|\.dev\.vars(?:\.[^/]*)?",
    r"[._]netrc|\.npmrc|\.pypirc|\.git-credentials|\.pgpass|pgpass\.conf|\.pg_service\.conf",
    r"\.my\.cnf|\.htpasswd|\.s3cfg|\.boto|\.dockercfg|\.terraformrc|\.sentryclirc|rclone\.conf",
    r"\.vault[-_](?:token|pass(?:word)?(?:\.txt)?)|auth\.json|local\.settings\.json",
    r"id_(?:rsa|dsa)|id_(?:ecdsa|ed25519)[^/]*|key(?:store)?\.properties",
    r"\.docker/config\.json|\.kube/config|kubeconfig(?:\.ya?ml)?|gh/hosts\.yml",
    rf"\.?(?:secrets?|credentials)(?:(?:[._-][\w.-]+)?{_DATA_SUFFIX}|\.csv)?",
    r"\.?secrets/[^/.]+(?:\.txt)?|client_secret[^/]*\.json",
    r"[^/]*\.(?:env|key|p12|pfx|ppk|jks|keystore|kubeconfig|ya?ml\.enc|tfvars(?:\.json)?"
    r"|tfstate(?:\.[^/]*)?)",
    rf"[^/]*[._-](?:secrets?|credentials){_DATA_SUFFIX}",
    r"[^/]*(?:service[_-]?account|adminsdk)[^/]*\.json",
)
# Mostly ordinary settings. Their credentials are masked, but they are read without approval.
_CONFIG_FILE_EXPRESSIONS = (
    r"\.git/(?:(?:modules|worktrees)/.+/)?config(?:\.worktree)?|\.gitconfig|\.gitmodules",
    r"\.aws/config|\.bundle/config|\.?mcp\.json|\.yarnrc(?:\.yml)?|pip\.conf|database\.yml",
    r"(?:gradle|local)\.properties|appsettings[^/]*\.json|wp-config\.php",
    r"[^/]*\.(?:pem|p8)|(?:[^/]*[_-])?key\.json|[^/]*-[0-9a-f]{12}\.json",
)
_SECRET_PATH, _CONFIG_PATH = (
    re.compile(rf"/(?:{'|'.join(expressions)})\Z")
    for expressions in (_SECRET_FILE_EXPRESSIONS, _CONFIG_FILE_EXPRESSIONS)
)
_PUBLIC_NAME = re.compile(
    rf"\.(?:example|sample|template|dist|pub)\Z|[._-](?:example|sample|template|schema)"
    rf"(?:{_DATA_SUFFIX}|\.tfvars)\Z"
)
# Matches a key in its own file or in a JSON string, but not code that only mentions the header.
PRIVATE_KEY_PATTERN = r"-----BEGIN [A-Z ]*PRIVATE KEY[A-Z ]*-----(?:\r?$|\\n[A-Za-z0-9+/]{20})"
MAX_KEY_FILE_BYTES = 64 * 1024


def is_secret_path(relative_path: str | PurePath) -> bool:
    """Whether `relative_path`, from the project's root, names a secret file. Does no I/O."""
    path = f"/{relative_path}".lower()
    return bool(_SECRET_PATH.search(path)) and not _PUBLIC_NAME.search(path)


def may_contain_secrets(relative_path: str) -> bool:
    """Whether `relative_path` names a secret file, or a config file that can hold credentials."""
    return is_secret_path(relative_path) or bool(_CONFIG_PATH.search(f"/{relative_path}".lower()))


def is_secret_file(project: Path, path: Path, requested_path: str) -> bool:
    """`path` is `requested_path` with its symlinks resolved. Either name or the content counts."""
    if path.is_dir():  # A virtual environment is often named .env.
        return False
    requested_relative_path = os.path.relpath(project / requested_path, project)
    if is_secret_path(path.relative_to(project)) or is_secret_path(requested_relative_path):
        return True
    with suppress(ApplicationError):
        if read_result := read_file(project, path, MAX_KEY_FILE_BYTES):
            return contains_private_key(read_result[0])
    return False


def contains_private_key(content: bytes) -> bool:
    return re.search(PRIVATE_KEY_PATTERN.encode(), content, re.MULTILINE) is not None


def find_key_files(ripgrep: Path, root: Path, glob: str | None) -> list[str]:
    """Return patterns for the files with private keys.

    `glob` is the search's own glob, which can include ignored files.
    """
    options = ["--no-config", "--hidden", "-l0", f"--max-filesize={MAX_KEY_FILE_BYTES}"]
    options += ["--glob", re.sub(r"^(!?)(\./)+", r"\1", glob)] if glob else []
    result = subprocess.run(
        [ripgrep, *options, "--", PRIVATE_KEY_PATTERN, "."], cwd=root, capture_output=True
    )
    names = result.stdout.decode(errors="replace").split("\0")[:-1]
    # A name that is not valid UTF-8 cannot be matched exactly, so use a wildcard.
    return [re.sub("\ufffd+", "*", build_exact_pattern(name.removeprefix("./"))) for name in names]


def rebase_patterns(directory: Path, patterns: Iterable[str]) -> Iterator[str]:
    """Convert `patterns`, relative to the project, for a search that starts in `directory`."""
    for pattern in patterns:
        is_unanchored = "/" not in pattern.rstrip("/")
        segments = ("**",) * is_unanchored + tuple(pattern.strip("/").split("/"))
        for remainder in sorted(set(_find_remainders(segments, directory.parts))):
            yield "/" + "/".join(remainder) + "/" * pattern.endswith("/") if remainder else "*"


def _find_remainders(
    segments: tuple[str, ...], directory_names: tuple[str, ...]
) -> Iterator[tuple[str, ...]]:
    """Yield the remaining segments for each way in which `segments` can match `directory_names`."""
    if not segments or not directory_names:
        yield segments
    elif segments[0] == "**":
        yield from _find_remainders(segments, directory_names[1:])
        yield from _find_remainders(segments[1:], directory_names)
    elif GitIgnoreSpec.from_lines([f"/{segments[0]}"]).match_file(directory_names[0]):
        yield from _find_remainders(segments[1:], directory_names[1:])
