"""Integration tests of checkpoints, undo and worktrees."""
