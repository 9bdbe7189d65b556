"""A two-eared robot that moves so as to hear better. `robot.Robot` is the way in."""
