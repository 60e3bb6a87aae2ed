"""Routes that speak other RL frameworks' protocols."""
