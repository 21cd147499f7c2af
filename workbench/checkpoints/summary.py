"""Net changes, diffs and run receipts, computed from checkpoints."""

import stat
from collections.abc import Sequence
from dataclasses import dataclass, replace

from django.utils.translation import gettext

from workbench.checkpoints.git_paths import parse_git_path
from workbench.checkpoints.object_store import ObjectStore, format_path, get_object_store
from workbench.checkpoints.scanner import IGNORED_VERSION
from workbench.models import Approval, Change, Checkpoint, Run
from workbench.models.changes import ABSENT_VERSION, Version
from workbench.rendering.diffs import build_unified_diff
from workbench.transcript.items import ChangedFile, Commit, RanCommand, Receipt

MAX_RECEIPT_ITEMS = 8


@dataclass(frozen=True)
class NetFileChange:
    """The combined effect of a series of checkpoints on one path."""

    path: bytes
    old: Version
    new: Version
    mixed: bool
    first: int
    last: int
    """The ids of the changes that `old` and `new` come from."""
    added: int
    removed: int
    renamed_from: bytes
    removed_blob: str
    """The content that the last change replaced."""
    external_edits: tuple[tuple[Version, Version], ...] = ()
    """The versions before and after each change that someone else made in between."""

    @property
    def name(self) -> str:
        return format_path(self.path)

    @property
    def is_directory(self) -> bool:
        versions = (self.old, self.new, *(after for _, after in self.external_edits))
        return all(version.is_directory or not version.mode for version in versions)

    @property
    def verb(self) -> str:
        if self.old in (ABSENT_VERSION, IGNORED_VERSION):
            return "added"
        return "deleted" if self.new == ABSENT_VERSION else "changed"


def compute_net_changes(
    checkpoints: Sequence[Checkpoint], includes_reverted: bool = False
) -> list[NetFileChange]:
    """`includes_reverted` adds the paths that end as they began, but had other versions."""
    changes_by_path: dict[bytes, NetFileChange] = {}
    undo_ids = {checkpoint.pk for checkpoint in checkpoints if not checkpoint.run_id}
    for change in Change.objects.filter(checkpoint__in=checkpoints).order_by("checkpoint", "id"):
        net_change = NetFileChange(
            bytes(change.path),
            change.old_version,
            change.new_version,
            change.mixed,
            change.pk,
            change.pk,
            change.added,
            change.removed,
            bytes(change.renamed_from),
            change.old_blob,
        )
        if previous := changes_by_path.get(net_change.path):
            is_reverted = change.checkpoint_id in undo_ids and net_change.new == previous.old
            edits = previous.external_edits
            if previous.new != net_change.old:
                edits += ((previous.new, net_change.old),)
            net_change = replace(
                net_change,
                old=previous.old,
                first=previous.first,
                mixed=not is_reverted and (previous.mixed or net_change.mixed),
                renamed_from=net_change.renamed_from or previous.renamed_from,
                external_edits=() if is_reverted else edits,
            )
        changes_by_path[net_change.path] = net_change
    return [
        net_change
        for _, net_change in sorted(changes_by_path.items())
        if includes_reverted or net_change.old != net_change.new
    ]


def filter_file_changes(net_changes: Sequence[NetFileChange]) -> list[NetFileChange]:
    """Leave out directories, and the files in which Git keeps its state."""
    paths = {change.path for change in net_changes}
    return [
        change
        for change in net_changes
        if not change.is_directory
        and (
            not (git_path := parse_git_path(change.path))
            or not git_path.name
            or (git_path.is_setting and git_path.git_directory not in paths)
        )
    ]


def list_git_changes(net_changes: Sequence[NetFileChange]) -> list[str]:
    """The names of the changed refs, of HEAD and of the index, or of a whole repository."""
    paths = {change.path for change in net_changes}
    names: dict[bytes, None] = {}
    for change in net_changes:
        if not (git_path := parse_git_path(change.path)):
            continue
        if git_path.git_directory in paths:
            names[git_path.git_directory] = None
        elif not change.is_directory and (
            git_path.name in (b"HEAD", b"index", b"packed-refs")
            or (git_path.ref and not git_path.is_incidental)
        ):
            prefix = git_path.git_directory.removesuffix(b".git")
            names[prefix + (git_path.ref or git_path.name)] = None
    return list(map(format_path, names))


def diff_versions(store: ObjectStore, old: Version, new: Version) -> str | None:
    """The unified diff, or None if either version is binary, excluded or too large."""
    if old.is_excluded or new.is_excluded:
        return None
    before, after = store.read_small_blob(old), store.read_small_blob(new)
    if before is None or after is None or b"\0" in before or b"\0" in after:
        return None
    return build_unified_diff(before, after) if before != after else ""


def count_changed_lines(store: ObjectStore, old: Version, new: Version) -> tuple[int, int]:
    diff = diff_versions(store, old, new) or ""
    return diff.count("\n+"), diff.count("\n-")


def count_net_lines(store: ObjectStore, change: NetFileChange) -> tuple[int, int]:
    if change.first == change.last:
        return change.added, change.removed
    return count_changed_lines(store, change.old, change.new)


def set_line_counts(store: ObjectStore, change: Change) -> None:
    git_path = parse_git_path(bytes(change.path))
    if not git_path or git_path.is_setting:
        versions = change.old_version, change.new_version
        change.added, change.removed = count_changed_lines(store, *versions)


def describe_mode_change(old: Version, new: Version) -> str:
    if stat.S_IFLNK in (old.mode, new.mode):
        return gettext("A link; its target is shown.")
    if old.mode and new.mode and old.mode != new.mode:
        return gettext("The mode went from {old_mode} to {new_mode}.").format(
            old_mode=stat.filemode(old.mode), new_mode=stat.filemode(new.mode)
        )
    return ""


def build_receipt(run: Run) -> Receipt:
    seconds = (run.ended_at - run.started_at).total_seconds() if run.ended_at else 0
    receipt = Receipt(f"t{run.pk}", seconds, run.cost)
    if not (checkpoint := Checkpoint.objects.filter(run=run).first()):
        return receipt
    net_changes, store = compute_net_changes([checkpoint]), get_object_store(checkpoint.project_id)
    files = [
        ChangedFile(change.name, change.verb, *count_net_lines(store, change))
        for change in filter_file_changes(net_changes)
    ]
    effects = run.approvals.filter(state=Approval.State.ALLOWED).exclude(kind=Approval.Kind.READ)
    commands = effects.filter(kind=Approval.Kind.COMMAND).order_by("id").defer("detail", "output")
    return replace(
        receipt,
        checkpoint=checkpoint.pk,
        can_undo=checkpoint.changes.exists(),
        file_count=len(files),
        added=sum(file.added for file in files),
        removed=sum(file.removed for file in files),
        files=tuple(files[:MAX_RECEIPT_ITEMS]),
        commits=tuple(Commit(*commit) for commit in checkpoint.commits),
        git_changes=tuple(list_git_changes(net_changes)[:MAX_RECEIPT_ITEMS]),
        caches=tuple(checkpoint.caches),
        commands=tuple(
            RanCommand(command.target[:200], command.exit_code, command.decided_by)
            for command in commands[:100]
        ),
        approvers=tuple(dict.fromkeys(effects.values_list("decided_by", flat=True)))[
            :MAX_RECEIPT_ITEMS
        ],
        gaps=tuple(checkpoint.gaps),
    )
