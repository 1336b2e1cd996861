"""The inputs and outputs of the collision detectors."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from models.arrays import FloatArray

NORMAL_LABEL = "normal"
UNKNOWN_LABEL = "collision"
"""The label of a collision whose axis is not identified."""
WINDOW_S = 0.5

AccelerationSamples = NDArray[np.float32]
"""Acceleration, a row for each channel."""


@dataclass(frozen=True, slots=True)
class VibrationSegment:
    """A recording with no gaps."""

    samples: AccelerationSamples
    rate_hz: float
    motion: FloatArray | None = None
    """Uniformly spaced rows of the time in seconds and each axis's commanded velocity."""

    @property
    def duration_s(self) -> float:
        return float(self.samples.shape[1] / self.rate_hz)


LabelledSegments = Mapping[str, Sequence[VibrationSegment]]
"""Segments, grouped by label."""


@dataclass(frozen=True, slots=True)
class CollisionAlarm:
    """Each collision is reported twice: immediately, then with `axis` and `classified` set."""

    time_s: float
    kind: str
    """`impact` or `rubbing` for the default method, and `window` for the published one."""
    score: float
    """The detection statistic divided by its threshold."""
    axis: str = UNKNOWN_LABEL
    classified: bool = False


def get_axis_labels(segments: LabelledSegments) -> tuple[str, ...]:
    return tuple(sorted(label for label in segments if label != NORMAL_LABEL))


def compute_window_length(rate_hz: float) -> int:
    return int(WINDOW_S * rate_hz + 1e-3)


def iter_windows(
    blocks: Iterable[AccelerationSamples], rate_hz: float
) -> Iterator[tuple[float, AccelerationSamples]]:
    """Yield the start time and samples of each complete window of `WINDOW_S` in `blocks`."""
    length = compute_window_length(rate_hz)
    buffer: AccelerationSamples | None = None
    dropped_count = window_index = 0
    for block in blocks:
        buffer = block if buffer is None else np.concatenate((buffer, block), axis=1)
        while True:
            # Each start is rounded separately, so that rounding errors do not accumulate.
            start = int(window_index * WINDOW_S * rate_hz + 1e-3) - dropped_count
            if start + length > buffer.shape[1]:
                break
            yield window_index * WINDOW_S, buffer[:, start : start + length]
            window_index += 1
        consumed_count = min(start, buffer.shape[1])
        buffer, dropped_count = buffer[:, consumed_count:], dropped_count + consumed_count
