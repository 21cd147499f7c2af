"""The proxy between Pi and model providers. It does not import Django."""
