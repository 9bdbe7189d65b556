"""A furnished room of any floor plan: the model that a scene with `[furnishing]` gets."""
