"""Unit tests of the session transcript."""
