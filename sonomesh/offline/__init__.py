"""Recordings, run through the nodes' encoders and a fusion center with no network."""
