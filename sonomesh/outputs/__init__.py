"""Estimates as records, and their outputs: the terminal, CSV and ZeroMQ."""
