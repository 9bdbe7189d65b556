"""Locate sounds in a room from networked microphones, on 1% of raw audio's bytes."""
