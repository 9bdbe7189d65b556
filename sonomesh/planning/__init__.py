"""Where to put the microphones. docs/plan.md gives the model."""
