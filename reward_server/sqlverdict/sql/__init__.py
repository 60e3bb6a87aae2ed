"""SQL as text: statements, outlines and extraction. Runs no query."""
