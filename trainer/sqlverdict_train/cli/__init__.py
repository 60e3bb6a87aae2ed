"""The training commands. `sqlverdict --help` imports them, so they import torch late."""
