"""Utilities without a Django dependency."""
