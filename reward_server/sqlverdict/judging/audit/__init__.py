"""Finds golds that teach nothing, and golds that run and are still wrong."""
