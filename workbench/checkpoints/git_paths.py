"""Classifies the paths inside a `.git` directory."""

import re
from typing import NamedTuple

_GIT_PATH = re.compile(rb"((?:.*?/)??\.git)(?:/(.*))?", re.DOTALL)
_OBJECT = re.compile(rb"(?:modules/.+?/)?(?:lfs/)?objects(?:/.*)?", re.DOTALL)
_SETTING = re.compile(rb"config|(?:hooks|info)/.*", re.DOTALL)
# Git rewrites these in passing. The log of `refs/stash` is the list of stashes, so it is not here.
_INCIDENTAL = re.compile(
    rb"(?:(?:modules|worktrees)/.+?/)?"
    rb"(?:logs/(?!refs/stash$).*|FETCH_HEAD|ORIG_HEAD|AUTO_MERGE|COMMIT_EDITMSG|gc\.(?:log|pid))",
    re.DOTALL,
)


class GitPath(NamedTuple):
    git_directory: bytes
    """Relative to the project."""
    name: bytes
    """Relative to `git_directory`. Empty for that directory itself."""

    @property
    def is_object(self) -> bool:
        return bool(_OBJECT.fullmatch(self.name))

    @property
    def is_setting(self) -> bool:
        """Whether people edit it like any other file."""
        return bool(_SETTING.fullmatch(self.name))

    @property
    def is_incidental(self) -> bool:
        return bool(_INCIDENTAL.fullmatch(self.name))

    @property
    def ref(self) -> bytes:
        """The ref that this file or log belongs to, or b""."""
        name = self.name.removeprefix(b"logs/")
        return name if name.startswith(b"refs/") else b""


def parse_git_path(path: bytes) -> GitPath | None:
    match = _GIT_PATH.fullmatch(path) if b".git" in path else None
    return GitPath(match[1], match[2] or b"") if match else None
