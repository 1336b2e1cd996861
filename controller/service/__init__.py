"""The non-real-time process: start-up, drive configuration, the API socket and logging."""
