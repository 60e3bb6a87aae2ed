"""SFT and GRPO for text-to-SQL, with rewards from a sqlverdict server."""
