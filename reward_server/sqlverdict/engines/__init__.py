"""What runs SQL. `base` says what the judge needs of an engine."""
