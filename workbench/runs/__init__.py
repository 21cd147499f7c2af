"""Database operations on runs and their approvals, dialogs, attachments and limits."""
