"""The bundled recipes, and how a recipe is read."""
