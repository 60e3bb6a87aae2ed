"""Text in, verdict out. Knows no HTTP."""
