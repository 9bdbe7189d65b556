"""From each window's sources to tracks, and to the summary of a recording."""
