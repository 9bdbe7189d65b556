"""Which time-frequency tiles of a block are worth sending."""
