"""Backup of the data directory to one encrypted file, and restore from it."""
