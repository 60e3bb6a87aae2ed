"""SFT and GRPO for text-to-SQL, with rewards from a sqlverdict server."""

import sqlverdict  # noqa: F401  It keeps the old paths of moved modules working, ours too.
