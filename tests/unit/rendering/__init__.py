"""Unit tests of rendering and text extraction."""
