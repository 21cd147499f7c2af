"""Unit tests of the inbox."""
