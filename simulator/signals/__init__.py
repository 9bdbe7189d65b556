"""The sounds that a source plays."""
