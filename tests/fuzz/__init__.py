"""Seeded fuzz tests of Pi's stream and history files."""
