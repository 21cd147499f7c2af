"""Benchmarks that compare Pilothouse with its peer, pi-web."""
