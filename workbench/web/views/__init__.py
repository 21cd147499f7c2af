"""Views: each parses a form, calls lookups and actions, and renders a template."""
