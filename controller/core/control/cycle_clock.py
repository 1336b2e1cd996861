"""Recovers the master's cycle from the arrival times of its set-points."""

from dataclasses import dataclass

MAX_CYCLE_NS = 200_000_000
# A longer interval is a dwell, after which the phase is measured anew.
_MAX_INTERVAL_CYCLES = 4.5
# The Kalman filter's variances, in units of the variance of the arrival jitter.
_CONFIGURED_PERIOD_VARIANCE = 0.002
_MEASURED_PERIOD_VARIANCE = 1.0
_PHASE_NOISE_VARIANCE = 1e-3
_PERIOD_NOISE_VARIANCE = 1e-6
_MEAN_INTERVAL_COUNT = 16
# Intervals that agree with each other, but differ from the cycle by more than this fraction.
_MISMATCH_FRACTION = 0.15
_MISMATCH_INTERVAL_COUNT = 3
# Jitter and lost frames can imitate a few such intervals, so an established lock needs more.
_LOCKED_MISMATCH_INTERVAL_COUNT = 7
# `cycle_ns` follows the filter only beyond this fraction, so that jitter does not vary the delay.
_CYCLE_HYSTERESIS = 0.08
_JITTER_FRACTION = 0.1


@dataclass
class CycleClock:
    """A phase-locked loop that assigns each arrival to a cycle, despite jitter and lost frames."""

    tick_ns: int
    cycle_ns: int
    arrival_ns: int
    grid_ns: int
    """The time at which the latest set-point would have arrived without jitter."""
    period_ns: float
    """The filter's estimate of the cycle."""
    mean_interval_ns: float = 0.0
    interval_ns: int = 0
    interval_count: int = 0
    mismatch_count: int = 0
    phase_variance: float = 1.0
    covariance: float = 0.0
    period_variance: float = _CONFIGURED_PERIOD_VARIANCE
    jittered: bool = False
    """The latest arrival was off the grid by more than the tick explains."""

    def register_arrival(self, now_ns: int) -> bool:
        """Update `grid_ns`. Return True if the cycle has turned out to be another one."""
        previous_ns, interval_ns = self.interval_ns, now_ns - self.arrival_ns
        self.arrival_ns, self.interval_ns, self.jittered = now_ns, interval_ns, False
        if interval_ns <= MAX_CYCLE_NS and self._detect_mismatch(interval_ns, previous_ns):
            is_similar = previous_ns < 3 * interval_ns < 9 * previous_ns
            cycle_ns = (interval_ns + previous_ns) // 2 if is_similar else interval_ns
            self._restart_lock(min(cycle_ns, 2 * previous_ns or cycle_ns))
            return True
        if interval_ns > _MAX_INTERVAL_CYCLES * self.cycle_ns:
            self._restart_phase()
            return False
        tolerance_ns = max(1.5 * self.tick_ns, _JITTER_FRACTION * self.cycle_ns)
        offset_ns = interval_ns - round(interval_ns / self.cycle_ns) * self.cycle_ns
        self.jittered = min(abs(offset_ns), abs(interval_ns - previous_ns)) > tolerance_ns
        self._update_filter()
        return False

    def _detect_mismatch(self, interval_ns: int, previous_ns: int) -> bool:
        cycle_ns = self.cycle_ns
        is_steady = abs(interval_ns - previous_ns) <= self.tick_ns
        is_different = abs(interval_ns - cycle_ns) > _MISMATCH_FRACTION * cycle_ns
        self.mismatch_count = self.mismatch_count + 1 if is_steady and is_different else 0
        self.interval_count = count = min(self.interval_count + 1, _MEAN_INTERVAL_COUNT)
        clipped_ns = min(interval_ns, _MAX_INTERVAL_CYCLES * cycle_ns)
        self.mean_interval_ns += (clipped_ns - self.mean_interval_ns) / count
        # Jitter shifts the mean by up to 0.7 cycles / count. Lost frames can only increase it.
        is_plausible = 0.9 - 0.7 / count < self.mean_interval_ns / cycle_ns < 1.35 + 3.2 / count
        is_locked = count == _MEAN_INTERVAL_COUNT
        max_count = _LOCKED_MISMATCH_INTERVAL_COUNT if is_locked else _MISMATCH_INTERVAL_COUNT
        return not is_plausible or self.mismatch_count >= max_count

    def _restart_lock(self, cycle_ns: int) -> None:
        self.period_ns = self.cycle_ns = min(max(cycle_ns, self.tick_ns), MAX_CYCLE_NS)
        self.interval_count = self.mismatch_count = 0
        self.period_variance = _MEASURED_PERIOD_VARIANCE
        self._restart_phase()

    def _restart_phase(self) -> None:
        self.grid_ns, self.phase_variance, self.covariance = self.arrival_ns, 1.0, 0.0

    def _update_filter(self) -> None:
        elapsed_cycles = (self.arrival_ns - self.grid_ns) / self.period_ns
        # While the phase is uncertain, a long or short interval is more probably jitter.
        bias = 0.2 * min(self.phase_variance, 1.0)
        count = 1 if abs(elapsed_cycles - 1) < 0.5 + bias else max(round(elapsed_cycles), 0)
        covariance = self.covariance + count * self.period_variance
        variance = self.phase_variance + count * (self.covariance + covariance)
        variance += _PHASE_NOISE_VARIANCE
        phase_gain, period_gain = variance / (variance + 1), covariance / (variance + 1)
        residual_ns = (elapsed_cycles - count) * self.period_ns
        self.grid_ns = self.arrival_ns - round((1 - phase_gain) * residual_ns)
        period_ns = self.period_ns + period_gain * residual_ns
        self.period_ns = min(max(period_ns, self.tick_ns), MAX_CYCLE_NS)
        self.phase_variance, self.covariance = phase_gain, period_gain
        self.period_variance += _PERIOD_NOISE_VARIANCE - period_gain * covariance
        if abs(self.period_ns - self.cycle_ns) > _CYCLE_HYSTERESIS * self.cycle_ns:
            self.cycle_ns = round(self.period_ns)
