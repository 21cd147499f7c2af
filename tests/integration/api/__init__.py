"""Integration tests of the HTTP API and its clients."""
