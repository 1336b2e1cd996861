"""The simulator's ground truth: mechanics, sensors, vibration and air."""
