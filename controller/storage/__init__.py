"""Paths, atomic file writes, stored parameters and learned state."""
