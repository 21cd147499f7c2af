"""Integration tests of the inbox."""
