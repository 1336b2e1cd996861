"""Adopt or discard stored state whose rig is unknown.

Example: hallservo state adopt rig.yaml
"""
