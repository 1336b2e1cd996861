"""Trajectory generation and force control."""
