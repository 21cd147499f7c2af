"""The scripted tour, which needs no model provider."""
