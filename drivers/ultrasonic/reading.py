"""The result of one ultrasonic ping."""

from enum import IntEnum
from typing import NamedTuple

NOMINAL_SPEED_M_S = 343.4
MM_PER_ECHO_NS = NOMINAL_SPEED_M_S / 2e6


class EchoStatus(IntEnum):
    RECEIVED = 0
    NO_ECHO = 1
    """The sensor responded to the trigger, but received no echo before the timeout."""
    NO_RESPONSE = 2
    """The echo line never rose."""
    STUCK_HIGH = 3
    """The echo line was still high when the sensor's next trigger was due."""
    GARBLED = 4
    """The edges were not one rise and then one fall, or could not be timed."""
    LINE_ERROR = 5
    """The GPIO chip failed."""


class UltrasonicReading(NamedTuple):
    node: int
    """row × columns + column."""
    time_ns: int
    """The trigger time."""
    echo: int
    """An `EchoStatus` value."""
    distance_mm: float | None
    """At the nominal speed of sound. None unless an echo was received."""
