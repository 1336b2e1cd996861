"""The deterministic core, the real-time loop that runs it, and the service around both."""
