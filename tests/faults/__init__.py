"""Fault injection against a panel under load."""
