"""Start-up of the panel, and its adapter for Daphne."""
