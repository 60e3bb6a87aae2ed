"""Where each released module has moved."""
