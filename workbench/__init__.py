"""Projects, sessions and runs."""
