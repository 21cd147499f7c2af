"""Notifications for the owner: the list of pending items, and the webhook."""
