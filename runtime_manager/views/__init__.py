"""Views of the Runtime and Channels pages, and shared response helpers."""
