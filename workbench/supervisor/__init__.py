"""Owns the open sessions, their runs and their workers, in the event loop."""
