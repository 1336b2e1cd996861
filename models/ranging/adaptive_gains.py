"""The default corrector's gains, adapted online to the air's drift and the sensors' noise.

With optimal gains, an innovation is uncorrelated with the preceding updates. A positive
correlation therefore raises the gain, and a negative one lowers it.
"""

import math
from dataclasses import dataclass

FIELD_GAIN_RANGE = (0.02, 4.8)
BIAS_GAIN_RANGE = (0.002, 0.3)
DRIFT_VARIANCE_RANGE = (2e-9, 1e-5)
_ADAPTATION_RATE = 0.05
# The adaptation rate starts at 1 + _INITIAL_RATE_FACTOR times its final value, and the excess
# halves after _RATE_DECAY_FRAMES.
_INITIAL_RATE_FACTOR = 4.0
_RATE_DECAY_FRAMES = 200.0
# With fewer floor readings in a frame, the correlation is noisier and the rate is reduced.
_FULL_RATE_READINGS = 200.0
_DRIFT_RATE = 0.02


def _clamp_value(value: float, limits: tuple[float, float]) -> float:
    return min(max(value, limits[0]), limits[1])


@dataclass(slots=True)
class InnovationStatistics:
    """Sums over one frame's floor readings, of products of innovations and update traces."""

    reading_count: float = 0.0
    innovation_power: float = 0.0
    field_correlation: float = 0.0
    field_power: float = 0.0
    bias_correlation: float = 0.0
    bias_power: float = 0.0
    update_power: float = 0.0

    def add_innovation(self, innovation: float, field_trace: float, bias_trace: float) -> None:
        self.reading_count += 1
        self.innovation_power += innovation * innovation
        self.field_correlation += field_trace * innovation
        self.field_power += field_trace * field_trace
        self.bias_correlation += bias_trace * innovation
        self.bias_power += bias_trace * bias_trace


@dataclass(slots=True)
class AdaptiveGains:
    field_gain: float = 0.8
    """The fraction of a spatially smooth error that one frame removes, to first order."""
    bias_gain: float = 0.01
    """The fraction of the remaining innovation that is added to the node's bias."""
    drift_variance: float = 1e-8
    """The growth of the variance of the air's log error in one frame."""
    frame_count: float = 0.0

    def adapt_gains(self, statistics: InnovationStatistics) -> None:
        if not statistics.reading_count:
            return
        rate_factor = 1 + _INITIAL_RATE_FACTOR / (1 + self.frame_count / _RATE_DECAY_FRAMES)
        rate = _ADAPTATION_RATE * rate_factor
        rate *= min(1.0, math.sqrt(statistics.reading_count / _FULL_RATE_READINGS))
        self.frame_count += 1

        def compute_factor(correlation: float, power: float) -> float:
            normalizer = math.sqrt(power * statistics.innovation_power + 1e-40)
            return math.exp(rate * correlation / normalizer)

        field_factor = compute_factor(statistics.field_correlation, statistics.field_power)
        bias_factor = compute_factor(statistics.bias_correlation, statistics.bias_power)
        self.field_gain = _clamp_value(self.field_gain * field_factor, FIELD_GAIN_RANGE)
        self.bias_gain = _clamp_value(self.bias_gain * bias_factor, BIAS_GAIN_RANGE)
        # In a converged filter, the updates have the variance of the drift. The cap limits the
        # influence of a single step change.
        update_variance = statistics.update_power / statistics.reading_count
        update_variance = min(update_variance, 4 * self.drift_variance)
        drift_change = _DRIFT_RATE * (update_variance - self.drift_variance)
        self.drift_variance = _clamp_value(self.drift_variance + drift_change, DRIFT_VARIANCE_RANGE)
