"""Parity tests between bare Pi and Pilothouse, against stand-ins for hosted providers."""
