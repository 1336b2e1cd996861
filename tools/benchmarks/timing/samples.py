"""Latency samples of a periodic loop, and their percentiles."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np


def compute_percentiles(values_us: Sequence[float]) -> dict[str, float]:
    if not len(values_us):
        return {}
    result = np.percentile(values_us, [50, 99, 99.9, 100])
    return dict(zip(("p50", "p99", "p99.9", "worst"), result.tolist(), strict=True))


@dataclass
class LatencySamples:
    """One loop's latencies, with one sample per tick, accumulated over any number of runs."""

    late_us: list[float] = field(default_factory=list)
    command_us: list[float] = field(default_factory=list)
    """The time from the deadline until the drive command was sent."""
    missed_count: int = 0

    def merge_samples(self, other: "LatencySamples") -> None:
        self.late_us += other.late_us
        self.command_us += other.command_us
        self.missed_count += other.missed_count

    def compute_metrics(self) -> dict[str, object]:
        return {
            "ticks": len(self.late_us),
            "missed": self.missed_count,
            "late_us": compute_percentiles(self.late_us),
            "command_us": compute_percentiles(self.command_us),
        }
