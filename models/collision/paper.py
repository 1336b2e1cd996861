"""The published method: band-passes, Lorenz errors, seven features and an extension network.

From "Chaotic Extension Neural Network Theory-Based XXY Stage Collision Fault Detection Using a
Single Accelerometer Sensor".
"""

from dataclasses import dataclass, replace

import numpy as np

from models.arrays import ComplexArray, FloatArray
from models.collision.extension_network import ExtensionNetwork
from models.collision.segments import NORMAL_LABEL, AccelerationSamples, CollisionAlarm
from models.errors import DataError

BANDS_HZ = {"Y": (800.0, 900.0), "X1": (550.0, 650.0), "X2": (650.0, 750.0)}
PAPER_RATE_HZ = 10_000.0
LORENZ_A, LORENZ_B, LORENZ_C = 10.0, 28.0, 8 / 3
RATE_TOLERANCE = 0.01
_BLOCK_LENGTH = 128


@dataclass(frozen=True, slots=True)
class PaperCollisionModel:
    rate_hz: float
    channel_count: int
    channel_index: int
    """The channel that the model uses."""
    poles: FloatArray
    residues: FloatArray
    """Partial fractions of the band-pass filters, by real or imaginary part, band and pole pair."""
    direct_terms: FloatArray
    master: FloatArray
    """The reference signal: one window of normal operation, in each band."""
    nominal_features: FloatArray
    """The mean of each feature in normal operation, which normalises it."""
    network: ExtensionNetwork
    axis_labels: tuple[str, ...]

    @property
    def motion_axis_count(self) -> int:
        return 0


def compute_embedding_lag(rate_hz: float) -> int:
    """Return the number of samples at `rate_hz` in one sample period of the paper."""
    return max(round(rate_hz / PAPER_RATE_HZ), 1)


def compute_first_error(e1: FloatArray, e2: FloatArray) -> FloatArray:
    return LORENZ_A * (e2 - e1)


def compute_lorenz_errors(
    master: FloatArray, slave: FloatArray, lag: int = 1
) -> tuple[FloatArray, FloatArray, FloatArray]:
    """Return E1, E2 and E3 along the last axis: equation 4, with two misprints in E2 corrected."""
    slices = (slice(None, -2 * lag), slice(lag, -lag), slice(2 * lag, None))
    y1, y2, y3 = (slave[..., delay_slice] for delay_slice in slices)
    e1, e2, e3 = ((master - slave)[..., delay_slice] for delay_slice in slices)
    return (
        compute_first_error(e1, e2),
        LORENZ_B * e1 - e2 - e1 * e3 - y1 * e3 - y3 * e1,
        e1 * e2 + y1 * e2 + y2 * e1 - LORENZ_C * e3,
    )


def compute_trace_statistics(trace: FloatArray) -> FloatArray:
    """Return six statistics of each band. Chunks combine by sum (rows 0-3) and maximum (4-5)."""
    positive_count = np.count_nonzero(trace > 0, axis=1)
    total = trace.sum(axis=1)
    positive_sum = np.maximum(trace, 0).sum(axis=1)
    sums = (positive_sum, positive_count, positive_sum - total, trace.shape[1] - positive_count)
    return np.array([*sums, trace.max(axis=1), -trace.min(axis=1)])


def compute_features(statistics: FloatArray) -> FloatArray:
    """Return C1 to C7: the gaps between the centres of gravity, the ranges, and their sum."""
    positive_centres = statistics[0] / np.maximum(statistics[1], 1)
    negative_centres = statistics[2] / np.maximum(statistics[3], 1)
    gaps = positive_centres + negative_centres
    ranges = statistics[4] + statistics[5]
    return np.concatenate((gaps, ranges, [ranges.sum()]))


def compute_window_features(master: FloatArray, slave: FloatArray, lag: int) -> FloatArray:
    return compute_features(_compute_error_statistics(master - slave, lag))


def _compute_error_statistics(errors: FloatArray, lag: int) -> FloatArray:
    """Return the statistics of E1. No feature uses E2 or E3, which only the report plots."""
    return compute_trace_statistics(compute_first_error(errors[:, : -2 * lag], errors[:, lag:-lag]))


@dataclass
class PaperDetectorState:
    modes: ComplexArray
    errors: FloatArray
    """The window's latest errors, retained because the delay embedding needs later samples."""
    statistics: FloatArray | None = None
    sample_count: int = 0
    score: float = 0.0


class PaperCollisionDetector:
    """Has the interface of `CollisionDetector` and `WindowClassifier`, but ignores `motion`."""

    speed_in_training_range = True
    baseline_changed = False

    def __init__(self, model: PaperCollisionModel, rate_hz: float) -> None:
        if abs(rate_hz / model.rate_hz - 1) > RATE_TOLERANCE:
            raise DataError(
                f"the model's filters are designed for a sample rate of {model.rate_hz:.0f} Hz, "
                f"not {rate_hz:.0f} Hz. Train it on recordings at this rate."
            )
        self.model = model
        self._rate_hz = rate_hz
        self._lag = compute_embedding_lag(model.rate_hz)
        poles, residues = (parts[0] + 1j * parts[1] for parts in (model.poles, model.residues))
        # The IIR filters run in blocks, as a convolution plus the free response of their modes.
        self._pole_powers = poles[:, :, None] ** np.arange(_BLOCK_LENGTH + 1)
        self._reversed_powers = np.ascontiguousarray(self._pole_powers[:, :, ::-1])
        self._decays = 2 * residues[:, :, None] * self._pole_powers
        response = self._decays.sum(axis=1).real
        response[:, 0] += model.direct_terms
        delays = np.arange(_BLOCK_LENGTH)[:, None] - np.arange(_BLOCK_LENGTH)
        self._convolution = np.ascontiguousarray(np.where(delays >= 0, response[:, delays], 0))
        self.reset_state()

    def reset_state(self) -> None:
        modes = np.zeros(self._pole_powers.shape[:2], complex)
        self.state = PaperDetectorState(modes, errors=np.empty((3, 0)))

    def handle_gap(self) -> None:
        self.reset_state()

    @property
    def sample_count(self) -> int:
        return self.state.sample_count

    @property
    def score(self) -> float:
        return self.state.score

    def filter_samples(self, samples: AccelerationSamples) -> FloatArray:
        """Return the next `samples` filtered by each of the three band-pass filters."""
        state, signal = self.state, samples[self.model.channel_index].astype(np.float64)
        if not state.sample_count and len(signal):
            # Start in the steady state for the first value, so that gravity causes no transient.
            state.modes = signal[0] / (1 - self._pole_powers[:, :, 1])
        state.sample_count += len(signal)
        bands = np.empty((3, len(signal)))
        for start in range(0, len(signal), _BLOCK_LENGTH):
            block = signal[start : start + _BLOCK_LENGTH]
            count = len(block)
            free_response = (state.modes[:, None] @ self._decays[:, :, 1 : count + 1])[:, 0].real
            forced_response = self._convolution[:, :count, :count] @ block
            bands[:, start : start + count] = forced_response + free_response
            decayed_modes = state.modes * self._pole_powers[:, :, count]
            state.modes = decayed_modes + self._reversed_powers[..., -count:] @ block
        return bands

    def process_samples(
        self, samples: AccelerationSamples, motion: FloatArray | None, incremental: bool = False
    ) -> list[CollisionAlarm]:
        alarms, length = [], self.model.master.shape[1]
        while samples.shape[1]:
            offset = self.state.sample_count % length
            chunk, samples = samples[:, : length - offset], samples[:, length - offset :]
            master = self.model.master[:, offset : offset + chunk.shape[1]]
            self._accumulate_errors(master - self.filter_samples(chunk))
            window_complete = self.sample_count % length == 0
            if window_complete and (label := self._finish_window()) != NORMAL_LABEL:
                time_s = self.sample_count / self._rate_hz
                alarm = CollisionAlarm(time_s, "window", self.score, label)
                alarms += [alarm, replace(alarm, classified=True)]
        return alarms

    def classify_window(
        self, start_s: float, samples: AccelerationSamples, motion: FloatArray | None
    ) -> tuple[str, float]:
        """Return the label and score of `samples`, which must be the next complete window."""
        bands = self.filter_samples(samples)[:, : self.model.master.shape[1]]
        self._accumulate_errors(self.model.master[:, : bands.shape[1]] - bands)
        return self._finish_window(), self.score

    def _accumulate_errors(self, errors: FloatArray) -> None:
        state, lag = self.state, self._lag
        errors = np.concatenate((state.errors, errors), axis=1)
        state.errors = errors[:, -2 * lag :]
        if errors.shape[1] > 2 * lag:
            statistics = _compute_error_statistics(errors, lag)
            if state.statistics is not None:
                statistics[:4] += state.statistics[:4]
                statistics[4:] = np.maximum(statistics[4:], state.statistics[4:])
            state.statistics = statistics

    def _finish_window(self) -> str:
        state, model = self.state, self.model
        assert state.statistics is not None
        features = compute_features(state.statistics)[None] / model.nominal_features
        classes, scores = model.network.classify_features(features)
        state.errors, state.statistics, state.score = np.empty((3, 0)), None, float(scores[0])
        return (NORMAL_LABEL, *model.axis_labels)[int(classes[0])]
