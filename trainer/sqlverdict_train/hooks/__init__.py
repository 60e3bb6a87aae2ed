"""Transformers callbacks, one to a file."""
