"""Unit tests of the approval policy."""
