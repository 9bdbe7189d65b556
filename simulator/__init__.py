"""Simulated rooms, which stand in for real microphones."""
