"""Estimates as records, and the places that they go to."""
