"""SPI ADC drivers, and the scanner that reads the Hall sensors through them."""
