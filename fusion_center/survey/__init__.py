"""Self-calibration: the microphones' positions from sounds at many positions."""
