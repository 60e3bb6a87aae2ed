"""The hooks that a recipe can switch on."""
