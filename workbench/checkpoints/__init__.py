"""Checkpoints of project files: scanning, storage, diffs, undo and retention."""
