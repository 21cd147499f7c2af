"""Builds gitignore-style path patterns."""

import re


def build_exact_pattern(path: str) -> str:
    """Return the gitignore pattern that matches only `path`."""
    escaped = re.sub(r"([\\*?\[\]{}])", r"\\\1", path)
    # gitignore syntax strips trailing whitespace, so put it in a character class.
    return "/" + re.sub(r"\s\Z", r"[\g<0>]", escaped)
