"""Integration tests of channels, the broker and the runtime."""
