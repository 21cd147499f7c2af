"""The owner's account, login links and API tokens."""
