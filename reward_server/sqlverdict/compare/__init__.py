"""Whether two results are the same answer, and if not, how they differ."""
