"""Writes, reads and commits directory trees."""

import os
import stat
import subprocess


def read_tree(directory):
    """Return the mode and content of every path in `directory`, without following symlinks."""
    tree = {}
    for parent, subdirectories, files in os.walk(directory):
        for path in (os.path.join(parent, name) for name in subdirectories + files):
            mode, content = os.lstat(path).st_mode, None
            if stat.S_ISLNK(mode):
                content = os.readlink(path)
            elif stat.S_ISREG(mode):
                with open(path, "rb") as file:
                    content = file.read()
            tree[os.path.relpath(path, directory)] = (mode, content)
    return tree


def write_tree(directory, files):
    for name, content in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return directory


def run_git(directory, *arguments):
    identity = ["-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    command = ["git", "-C", directory, *identity, "-c", "gc.auto=0", *arguments]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def commit_all(directory):
    run_git(directory, "init", "-q")
    run_git(directory, "add", "-A")
    run_git(directory, "commit", "-qm", "Start")
    return directory


def read_working_tree(directory):
    """Like `read_tree`, without `.git`."""
    tree = read_tree(directory)
    return {name: entry for name, entry in tree.items() if ".git" not in name.split("/")}


def read_git_state(directory):
    """HEAD, the refs, the index and the stashes. Fails if the repository is corrupt."""
    run_git(directory, "fsck", "--no-dangling", "--no-reflogs")
    commands = ("for-each-ref", "ls-files --stage", "stash list")
    outputs = [run_git(directory, *command.split()) for command in commands]
    return [(directory / ".git/HEAD").read_text(), *outputs]
