"""The permission policy: rule matching, command analysis and secret file detection."""
