"""Simulated rooms: `offline` renders a scene to an array, and `service` streams it to nodes."""
