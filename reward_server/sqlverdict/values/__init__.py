"""Finds the text values that a question mentions, in an index that any engine can fill."""
