"""Stand-ins for the providers' protocols."""
