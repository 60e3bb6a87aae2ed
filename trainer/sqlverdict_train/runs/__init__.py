"""The run folder and the process that supervises a run. Nothing here imports torch."""
