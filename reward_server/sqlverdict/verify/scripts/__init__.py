"""Databases that are given as `.sql` scripts: reading one, running it, and keeping the result."""
