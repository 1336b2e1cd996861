"""The `recorder` section of the configuration."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le


@dataclass(frozen=True, slots=True)
class RecorderSettings:
    """The flight recorder. It writes only after a fault or `hallservo record`."""

    before_s: Annotated[float, Ge(1), Le(300)] = 30.0
    """The duration of history retained in memory: about 1 MB per second at 1 kHz."""
    after_s: Annotated[float, Ge(0), Le(60)] = 2.0
    """The duration recorded after the fault."""
    disk_mb: Annotated[float, Ge(1)] = 500.0
    """The disk quota. The oldest recordings are deleted first, and the newest never is."""
    faults_per_hour: Annotated[int, Ge(1)] = 20
    """The maximum number of faults saved per hour, which limits wear on an SD card."""
