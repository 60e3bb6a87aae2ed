"""Finds the one SQL answer in model text."""
