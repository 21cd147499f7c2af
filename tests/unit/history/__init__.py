"""Unit tests of history files."""
