"""Measuring a model: what generates its answers, and their accuracy."""
