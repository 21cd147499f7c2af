"""Unit tests of channels and the broker."""
