"""Measurements of the rig's devices and of the loop. None of them enables the motor."""
