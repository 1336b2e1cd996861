"""Networked error correction: sensors that measure the floor correct the occluded ones."""
