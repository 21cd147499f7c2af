"""Integration tests of the panel's server."""
