"""The private Pi runtime, the model channels and the broker."""
