"""Position measurement from an array of Hall sensors."""
