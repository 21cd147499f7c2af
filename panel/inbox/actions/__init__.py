"""The inbox's use cases."""
