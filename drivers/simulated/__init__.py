"""Device models that respond to the real drivers' SPI bytes, CAN frames and GPIO levels."""
