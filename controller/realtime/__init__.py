"""The real-time process: wait, read, step, write, record."""
