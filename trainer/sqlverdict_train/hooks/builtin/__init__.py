"""The hooks that a recipe can switch on. Checkpoints store their state by class name."""
