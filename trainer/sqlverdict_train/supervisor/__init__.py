"""The process that starts a run's stages and outlives them. Nothing here imports torch."""
