"""Linux interfaces: SPI, GPIO, SocketCAN and the monotonic clock."""
