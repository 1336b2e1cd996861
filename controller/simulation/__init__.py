"""Joins the plant and the simulated devices into a backend for the control loop."""
