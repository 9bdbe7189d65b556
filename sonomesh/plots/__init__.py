"""Pictures. These load matplotlib, so import them late."""
