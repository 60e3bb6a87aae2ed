"""The memory and disk that a run will take, worked out before any weights load."""
