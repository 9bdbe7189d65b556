"""A fusion center at work, live or from a recording, and what it reports."""
