"""Integration tests of deployment, backup, upgrade and limits."""
