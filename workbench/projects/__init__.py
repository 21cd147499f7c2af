"""Validation and inspection of project directories."""
