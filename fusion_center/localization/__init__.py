"""From tiles to positions: frequency SBL, GCC, SRP, grid search and spatial SBL."""
