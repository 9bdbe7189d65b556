"""One batch solver: from arrivals at many places, the clocks and even the microphones' places."""
