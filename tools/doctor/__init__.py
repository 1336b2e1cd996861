"""Checks the board, the wiring, the drive and the model. Nothing here enables the motor."""
