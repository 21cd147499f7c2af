"""The inbox: ingests customers' mail, and has an agent draft replies for a person to review."""
