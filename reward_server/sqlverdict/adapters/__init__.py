"""Importable rewards for other RL frameworks."""
