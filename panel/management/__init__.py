"""Django management commands and the test runner."""
