"""From a candidate and its gold to a verdict, on any engine."""
