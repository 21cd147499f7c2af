"""Model channels: validation, storage, model resolution, sync and connection tests."""
