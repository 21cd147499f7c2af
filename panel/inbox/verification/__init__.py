"""Checks the figures of a draft against their sources."""
