"""Executes commands through a shell host process. Imports no Django."""
