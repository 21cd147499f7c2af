"""Confinement of API tokens."""
