"""The typed items of a conversation, and the events that update them."""
