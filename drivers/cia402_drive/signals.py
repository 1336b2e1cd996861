"""The command and the feedback that the core exchanges with the drive in each tick."""

from typing import NamedTuple


class DriveFeedback(NamedTuple):
    online: bool = False
    """The drive is configured, its watchdog is armed, and its feedback has not timed out since."""
    statusword: int = 0
    encoder_mm: float | None = None
    encoder_ns: int = 0
    """When the encoder was read."""
    emcy_code: int = 0
    """The code of the drive's latest emergency message."""


class DriveCommand(NamedTuple):
    controlword: int = 0
    force_n: float = 0.0
