"""File system and network isolation for a worker's processes. Imports no Django."""
