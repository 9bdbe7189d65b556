"""The scene file: a room, its microphones, sources and clocks."""
