"""Task files in, records out; prompts, scoring and the audit."""
