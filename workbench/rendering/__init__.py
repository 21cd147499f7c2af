"""Renders Markdown, code, diffs and transcript events as HTML."""
