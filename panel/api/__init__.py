"""The HTTP API. Each route parses its input, calls an action and serializes the result."""
