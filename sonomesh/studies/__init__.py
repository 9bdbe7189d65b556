"""Seeded Monte-Carlo experiments."""
