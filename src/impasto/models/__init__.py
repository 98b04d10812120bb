"""Model families. Each has a model (inference) and a recipe (training)."""
