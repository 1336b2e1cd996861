"""Auxiliary tasks, which run after the drive command has been sent."""
