"""A microphone node: frames, projects, quantises and publishes one channel."""
