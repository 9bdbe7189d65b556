"""What happens in the studies' rooms, beyond the standard scenes."""
