"""Unit tests of project paths."""
