"""Reads users' files as text: attachments, mail, configuration and previews."""
