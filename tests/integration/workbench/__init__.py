"""Integration tests of sessions, tools and the sandbox."""
