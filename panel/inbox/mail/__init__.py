"""Mail parsing, and the IMAP and SMTP clients."""
