"""Tasks: reading them from files and labels, their prompts, and the audit of a set of them."""
