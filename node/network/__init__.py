"""A node's connection to the fusion center."""
