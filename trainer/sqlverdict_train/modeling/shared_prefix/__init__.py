"""Computes what a batch's rows have in common once: the schema, the question, an answer's start.

Only `trainer` knows TRL's private methods, and only `log_probs` the signature of its output head.
"""
