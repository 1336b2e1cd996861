"""Position estimation that runs in every tick."""
