"""Writes the `shop` database and its tasks. Run `python -m data.generator`."""
