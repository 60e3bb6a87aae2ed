"""The kinds of task: how each is read, prompted, taught, rewarded and judged."""
