"""Implements `init`, which writes a configuration, and `install`, which installs an axis."""
