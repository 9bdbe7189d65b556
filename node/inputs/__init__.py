"""Where a node's samples come from: a sound card, a file or the simulator."""
