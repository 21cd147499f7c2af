"""Unit tests of checkpoints and undo."""
