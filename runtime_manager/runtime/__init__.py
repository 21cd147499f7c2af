"""Installation, verification and activation of the private Pi runtime."""
