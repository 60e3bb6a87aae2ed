"""Speed, as a ratio to peers in the same run. Start it with scripts/benchmark."""
