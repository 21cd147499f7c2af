"""Reads stored versions of Git's index and reflog. It runs no program."""

import hashlib
import io
import re
from contextlib import suppress
from functools import lru_cache

from runtime_manager.common.exceptions import ApplicationError
from workbench.checkpoints.git_paths import parse_git_path
from workbench.checkpoints.object_store import ObjectStore
from workbench.models import Checkpoint
from workbench.models.changes import Version
from workbench.policy.secret_index import mask_project_texts

MAX_LISTED_COMMITS = 100
MAX_SUBJECT_LENGTH = 200
# The reflog messages of the commands that create a commit.
_COMMIT_LOG_ENTRY = re.compile(
    rb"^\w+ (\w+) [^\t\n]*\t(?:(?:commit|cherry-pick|revert|am)(?: \(\w+\))?"
    rb"|[^:\n]*\((?:pick|reword|squash|fixup|continue)\)|[^:\n]*(?=: Merge made)): (.*)",
    re.MULTILINE,
)


def is_index(path: bytes) -> bool:
    return path.endswith(b"/index") and parse_git_path(path) is not None


@lru_cache(maxsize=256)
def _hash_index_entries(store: ObjectStore, version: Version) -> str:
    from dulwich.index import FLAG_STAGEMASK, read_index

    digest = hashlib.sha256()
    try:
        for entry in read_index(io.BytesIO(store.read_blob(version))):
            stage = entry.flags & FLAG_STAGEMASK
            digest.update(b"%b %o %d %b\0" % (entry.sha, entry.mode, stage, entry.name))
    except Exception:  # A command can write anything there, and dulwich's errors vary.
        return version.blob
    return digest.hexdigest()


def are_equivalent(store: ObjectStore, path: bytes, first: Version, second: Version) -> bool:
    """`git status` rewrites the index to refresh its timestamps, which is no change."""
    return first == second or (
        is_index(path) and _hash_index_entries(store, first) == _hash_index_entries(store, second)
    )


def delete_index_refreshes(store: ObjectStore, checkpoint: Checkpoint) -> None:
    """Without this, a turn that only ran `git diff` would have something to undo."""
    git_changes = list(checkpoint.changes.filter(path__gte=b".git/", path__lt=b".git0")[:2])
    if len(git_changes) == 1:
        change = git_changes[0]
        if are_equivalent(store, bytes(change.path), change.old_version, change.new_version):
            change.delete()


def list_new_commits(store: ObjectStore, checkpoint: Checkpoint) -> list[tuple[str, str]]:
    """The (id, subject) of each commit that the run has added to the reflog of a HEAD."""
    commits: list[tuple[bytes, bytes]] = []
    for change_id, path in checkpoint.changes.order_by("id").values_list("id", "path"):
        if (git_path := parse_git_path(bytes(path))) and git_path.name == b"logs/HEAD":
            change = checkpoint.changes.get(pk=change_id)
            with suppress(ApplicationError):
                old_entries = set(_COMMIT_LOG_ENTRY.findall(store.read_blob(change.old_version)))
                new_entries = _COMMIT_LOG_ENTRY.findall(store.read_blob(change.new_version))
                commits += [entry for entry in new_entries if entry not in old_entries]
    if not (commits := commits[-MAX_LISTED_COMMITS:]):
        return []
    subjects = mask_project_texts(
        checkpoint.project.directory, [subject.decode(errors="replace") for _, subject in commits]
    )
    return [
        (commit_id.decode(), subject[:MAX_SUBJECT_LENGTH])
        for (commit_id, _), subject in zip(commits, subjects, strict=True)
    ]
