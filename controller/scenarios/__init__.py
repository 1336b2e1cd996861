"""Complete runs on the simulated rig, scored against the plant's true state."""
