"""Estimates the sample period from a log's times, and finds missing samples.

Times may be rounded, jittery, or shared by a burst of samples. Those errors are bounded, whereas
missing samples delay every later time.
"""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray

# A step above _GAP_RATIO times the usual step plus _JITTER_S is a gap, even if it is made up later.
_GAP_RATIO = 1.5
_JITTER_S = 0.002
_MIN_WINDOW_LENGTH = 256
# Among repeated times, short gaps bias the period. Over a long window that bias would hide them.
_MIN_BURST_WINDOW_LENGTH = 64
_RATE_TOLERANCE = 0.02


@dataclass(frozen=True, slots=True)
class SampleClock:
    period_s: float
    usual_step_s: float
    """The median step between distinct times. For bursts it is several periods."""
    max_rounded_step_s: float
    """Up to this step, rounding and a missing sample give identical times."""
    is_regular: bool
    """No step is much shorter than the period, so a long step needs no context to be a gap."""


def estimate_clock(times_s: FloatArray) -> SampleClock | None:
    """Return None if `times_s` does not increase."""
    steps_s = np.diff(times_s)
    rising_indices = np.flatnonzero(steps_s > 0) + 1
    if 2 * np.count_nonzero(steps_s < 0) > len(steps_s) or not len(rising_indices):
        return None
    mean_step_s = abs(float(times_s[-1] - times_s[0])) / len(steps_s)
    rising_s = steps_s[steps_s >= min(0.5 * mean_step_s, np.median(steps_s[steps_s > 0]))]
    long_s = steps_s[steps_s > 0.5 * mean_step_s]
    usual_step_s = float(np.median(long_s if 20 * len(long_s) > len(rising_s) else rising_s))
    resolution_s = _find_resolution_s(steps_s, float(np.spacing(abs(times_s).max())))
    is_regular = bool(np.mean(steps_s < 0.75 * usual_step_s - resolution_s / 2) < 0.001)
    is_regular &= bool(np.mean(steps_s == 0) < 0.001)
    # Gaps must not bias the period, or frequent ones would pass for a lower rate.
    max_step_s = max(1.5 * usual_step_s, usual_step_s + 1.01 * resolution_s)
    if not is_regular:
        max_step_s = _GAP_RATIO * usual_step_s + _JITTER_S
    is_gap = (steps_s > max_step_s) | (steps_s < -_JITTER_S)
    filled_s = np.cumsum(np.append(0, np.where(is_gap, usual_step_s, steps_s)))
    # A linear fit averages out the rounding. Of a burst, only the first time is informative.
    indices = rising_indices if len(rising_indices) > 1 else np.array([0, rising_indices[0]])
    offsets = indices - indices.mean()
    period_s = float(offsets @ filled_s[indices] / (offsets @ offsets))
    if period_s <= 0:
        return None
    rounded_step_s = period_s + 1.05 * resolution_s if period_s > 0.9 * resolution_s else 0.0
    return SampleClock(period_s, usual_step_s, rounded_step_s, is_regular)


def _find_resolution_s(steps_s: FloatArray, float_spacing_s: float) -> float:
    """Return the largest power of ten that divides every step, or 0."""
    for resolution_s in 10.0 ** -np.arange(7):
        remainders_s = abs(steps_s - np.round(steps_s / resolution_s) * resolution_s)
        if remainders_s.max() <= max(2 * float_spacing_s, 1e-10):
            return float(resolution_s)
    return 0.0


class GapDetector:
    """Checks consecutive blocks of times. A gap near a block's end is found with the next block."""

    def __init__(self, clock: SampleClock) -> None:
        self._clock = clock
        burst_length = round(clock.usual_step_s / clock.period_s)
        min_length = _MIN_BURST_WINDOW_LENGTH if burst_length > 2 else _MIN_WINDOW_LENGTH
        self._window_length = max(min_length, 3 * burst_length)
        self._times_s: FloatArray = np.empty(0)
        self._line_numbers: IntArray = np.empty(0, np.int64)

    def find_gap(
        self, times_s: FloatArray, line_numbers: IntArray, *, is_last: bool = False
    ) -> tuple[int, str] | None:
        """Return the line number and a description of the first gap, or None."""
        clock = self._clock
        is_first = len(self._times_s) < 2 * self._window_length
        times_s = np.append(self._times_s, times_s)
        line_numbers = np.append(self._line_numbers, line_numbers)
        self._times_s = times_s[-2 * self._window_length :]
        self._line_numbers = line_numbers[-2 * self._window_length :]
        steps_s = np.diff(times_s)
        min_step_s = -0.5 * clock.period_s if clock.is_regular else -_JITTER_S
        is_gap = (steps_s > _GAP_RATIO * clock.usual_step_s + _JITTER_S) | (steps_s < min_step_s)
        is_long = steps_s > max(_GAP_RATIO * clock.period_s, clock.max_rounded_step_s)
        if not (clock.is_regular and is_first):
            is_long[: self._window_length - 1] = False
        if not (clock.is_regular and is_last):
            is_long[1 - self._window_length :] = False
        if is_long.any():
            is_gap |= is_long & self._find_lasting_delays(times_s)
        if is_gap.any():
            index = int(is_gap.argmax())
            return int(line_numbers[index + 1]), (
                f"the time jumps by {1e3 * steps_s[index]:.6g} ms, from {times_s[index]:.6f} to "
                f"{times_s[index + 1]:.6f} s, and the sample period is "
                f"{1e3 * clock.period_s:.4g} ms"
            )
        return self._find_rate_change(times_s, line_numbers)

    def _find_lasting_delays(self, times_s: FloatArray) -> BoolArray:
        """Return, for each step, whether all times in the window after it are later than before."""
        from scipy.ndimage import maximum_filter1d, minimum_filter1d

        length, period_s = self._window_length, self._clock.period_s
        delays_s = times_s - times_s[0] - period_s * np.arange(len(times_s))
        before_s = maximum_filter1d(delays_s, length, mode="nearest", origin=(length - 1) // 2)
        after_s = minimum_filter1d(delays_s, length, mode="nearest", origin=-(length // 2))
        return np.asarray(after_s[1:] - before_s[:-1] > 0.5 * period_s)

    def _find_rate_change(
        self, times_s: FloatArray, line_numbers: IntArray
    ) -> tuple[int, str] | None:
        length = self._window_length
        spans_s, expected_s = np.diff(times_s[::length]), length * self._clock.period_s
        tolerance_s = _RATE_TOLERANCE * expected_s + 2 * (self._clock.usual_step_s + _JITTER_S)
        indices = np.flatnonzero(abs(spans_s - expected_s) > tolerance_s)
        if not len(indices):
            return None
        return int(line_numbers[indices[0] * length]), (
            f"the sample rate changes in the {length} rows from here, which span "
            f"{spans_s[indices[0]]:.4g} s instead of {expected_s:.4g} s"
        )
