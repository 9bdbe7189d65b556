"""Finds events: from the tracks indoors, and from the tiles themselves in the open."""
