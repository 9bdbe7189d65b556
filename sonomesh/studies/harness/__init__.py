"""What runs, scores, times and plots the studies' trials."""
