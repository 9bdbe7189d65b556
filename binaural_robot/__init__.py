"""Active binaural localization by a mobile robot. Start at `robot.Robot`."""
