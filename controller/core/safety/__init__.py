"""The axis state machine, and the monitors that report faults to it."""
