"""Starting a run's programs on their devices and nodes. Nothing here imports torch."""
