"""Loads and resolves agent profiles: instructions, tools and their files."""
