"""Accelerometers on SPI, read through their FIFOs."""
