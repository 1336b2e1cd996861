"""Collision detection from one accelerometer: the default method, and the published one."""
