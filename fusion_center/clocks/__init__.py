"""Keeps free clocks aligned, from the network exchange and from the sound itself."""
