"""Helpers, test doubles and clients shared by the tests and the benchmarks."""
