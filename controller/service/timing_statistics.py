"""Accumulates the loop's wake-up latency and missed ticks in constant memory."""

import numpy as np

from controller.realtime.messages import TickRecord

# The histogram has 1 µs bins up to this latency. Above it, only the maximum is exact.
_HISTOGRAM_RANGE_US = 10_000


class TimingStatistics:
    def __init__(self) -> None:
        self._latency_histogram = [0] * (_HISTOGRAM_RANGE_US + 1)
        self._missed_tick_count = self._max_latency_ns = 0

    def __call__(self, record: TickRecord) -> None:
        self._latency_histogram[min(record.inputs.late_ns // 1000, _HISTOGRAM_RANGE_US)] += 1
        self._missed_tick_count += record.inputs.missed_count
        self._max_latency_ns = max(self._max_latency_ns, record.inputs.late_ns)

    def compute_summary(self, rate_hz: float) -> dict[str, float]:
        cumulative_counts = np.cumsum(self._latency_histogram)
        tick_count = int(cumulative_counts[-1])
        achieved_hz = rate_hz * tick_count / max(tick_count + self._missed_tick_count, 1)
        return {
            "rate_hz": rate_hz,
            "achieved_hz": round(achieved_hz, 2),
            "ticks": tick_count,
            "missed_ticks": self._missed_tick_count,
            "late_p50_us": int(np.searchsorted(cumulative_counts, 0.5 * tick_count)),
            "late_p99_us": int(np.searchsorted(cumulative_counts, 0.99 * tick_count)),
            "late_worst_us": self._max_latency_ns // 1000,
        }
