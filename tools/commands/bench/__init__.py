"""Reproduce the documented metrics and their baselines, measured in the same run.

Example: hallservo bench paper
"""
