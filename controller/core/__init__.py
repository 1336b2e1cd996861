"""The deterministic control core. It does no I/O and reads no clock."""
