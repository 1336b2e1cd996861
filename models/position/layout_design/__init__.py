"""Predicts the accuracy of a magnet and sensor layout from the plant's field model."""
