"""Splits a stream of tick records into vibration segments for training a collision model."""

import itertools
from collections.abc import Iterable, Iterator
from typing import NamedTuple

import numpy as np

from controller.core.safety.state_machine import SERVO_ACTIVE_PHASES
from controller.core.tasks.collision import decode_acceleration_g
from drivers.accelerometers.base import SAMPLE_BYTES
from models.collision.segments import WINDOW_S, VibrationSegment

VIBRATION_FIELDS = (
    "inputs.vibration.samples",
    "inputs.vibration.gap",
    "inputs.vibration.rate_hz",
    "inputs.vibration.g_per_count",
    "outputs.signals.demand_mm_s",
    "outputs.signals.phase",
)
MAX_SEGMENT_S = 120.0


class VibrationTick(NamedTuple):
    """A tick's number, followed by the values of `VIBRATION_FIELDS`."""

    number: int
    samples: bytes
    gap: bool
    rate_hz: float
    g_per_count: float
    velocity_mm_s: float
    phase: int

    @property
    def powered(self) -> bool:
        return self.phase in SERVO_ACTIVE_PHASES

    @property
    def duration_s(self) -> float:
        return len(self.samples) / SAMPLE_BYTES / self.rate_hz if self.samples else 0.0


def split_segments(ticks: Iterable[VibrationTick]) -> Iterator[VibrationSegment]:
    """Yield the gapless runs with the servo active, since only those reach the detector."""
    segment_ticks: list[VibrationTick] = []
    duration_s, expected_number = 0.0, None
    for tick in itertools.chain(ticks, [None]):
        discontinuous = (
            tick is None or tick.gap or tick.number != expected_number or not tick.powered
        )
        if discontinuous or duration_s >= MAX_SEGMENT_S:
            if duration_s >= WINDOW_S:
                yield _build_segment(segment_ticks)
            segment_ticks, duration_s = [], 0.0
        if tick is not None:
            expected_number = tick.number + 1
            if tick.powered and tick.samples:
                segment_ticks.append(tick)
                duration_s += tick.duration_s


def _build_segment(ticks: list[VibrationTick]) -> VibrationSegment:
    # A WAV file stores an integer sample rate, and the motion's time base must match it.
    rate_hz = float(round(ticks[0].rate_hz))
    samples = decode_acceleration_g(b"".join(tick.samples for tick in ticks), ticks[0].g_per_count)
    times_s = np.cumsum([len(tick.samples) // SAMPLE_BYTES for tick in ticks]) / rate_hz
    motion = np.column_stack((times_s, [tick.velocity_mm_s for tick in ticks]))
    return VibrationSegment(np.ascontiguousarray(samples), rate_hz, motion)
