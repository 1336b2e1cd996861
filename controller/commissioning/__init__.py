"""Procedures that move the motor: calibration, tuning and the drive watchdog test."""
