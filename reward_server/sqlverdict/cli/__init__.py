"""The command line: a thin module per command, each importing its heavy parts only when run."""
