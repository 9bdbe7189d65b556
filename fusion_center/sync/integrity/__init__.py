"""Notices a node whose position or clock has jumped, sets it aside, and finds it again."""
