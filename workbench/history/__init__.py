"""Pi's JSONL history files: indexing, pagination, branching, search, export and repair."""
