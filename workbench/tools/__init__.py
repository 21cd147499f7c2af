"""Executes the agent's tool calls: validate, authorize, checkpoint, execute, record."""
