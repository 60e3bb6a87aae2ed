"""The work that needs torch. `sqlverdict train` runs each stage as a child process."""
