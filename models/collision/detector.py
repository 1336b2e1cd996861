"""The default method's streaming detector: a fast path for impacts, a slow one for rubbing."""

import math
from dataclasses import dataclass, field, replace

import numpy as np

from models.arrays import FloatArray
from models.collision.backlash import BacklashState, BacklashTracker
from models.collision.baseline import BaselineEstimator, BaselineState
from models.collision.frame_levels import (
    compute_ringdown_shape,
    estimate_steps,
    extrapolate_masked_frames,
    find_masked_frames,
)
from models.collision.frontend import HOP_S, VibrationFrontEnd
from models.collision.model import CollisionModel
from models.collision.motion import (
    ACCELERATION_EDGE,
    REVERSAL,
    compute_frame_speeds,
    count_transients,
    detect_steep_ramps,
)
from models.collision.segments import UNKNOWN_LABEL, AccelerationSamples, CollisionAlarm

CLASSIFICATION_DELAY_S = 0.2
"""The time from an alarm to the classification of its axis. Further alarms are suppressed."""
_MOTION_MARGIN_ROWS = 8
_CLASSIFICATION_SPAN_INDEX = 0
# The number of deferred ring-down steps that one incremental call may process.
_CATCH_UP_STEPS = 4
# While a late ring-down is possible, an increase is limited to this fraction of `level_limits`.
_BACKLASH_LEVEL_FRACTION = 0.3
_NO_FRAMES = np.empty((0, 0))


@dataclass
class CollisionDetectorState:
    samples: AccelerationSamples
    motion: FloatArray
    levels: FloatArray
    """For the latest frames, the log ratio of each band's amplitude to its prediction."""
    excess_powers: FloatArray
    """For the same frames, each band's power minus its prediction."""
    dropped_sample_count: int = 0
    """The number of samples that precede `samples`."""
    next_step_index: int = 0
    next_frame_index: int = 0
    frame_count: int = 0
    unscored_frame_count: int = 0
    transient_frame_count: int = 0
    pending_powers: FloatArray = field(default_factory=lambda: _NO_FRAMES)
    """Band powers of the frames that have not yet been converted to `levels`."""
    impact_score: float = 0.0
    rubbing_score: float = 0.0
    speed_in_training_range: bool = True
    """Whether the training data covered the current speed. If not, only impacts are detected."""
    holdoff_until_s: float = 0.0
    unclassified_alarms: list[CollisionAlarm] = field(default_factory=list)
    baseline: BaselineState = field(default_factory=BaselineState)
    backlash: BacklashState = field(default_factory=BacklashState)


class CollisionDetector:
    def __init__(self, model: CollisionModel, rate_hz: float) -> None:
        self.model = model
        self._front_end = VibrationFrontEnd(model.layout, rate_hz)
        self._rate_hz = rate_hz
        rubbing = model.rubbing
        # Each axis's whitened signature as a unit vector, indexed by span, band and axis.
        directions = rubbing.signatures.reshape(-1, len(rubbing.level_limits)) @ rubbing.whiteners
        lengths = np.linalg.norm(directions, axis=2, keepdims=True)
        self._directions = (directions / np.maximum(lengths, 1e-12)).transpose(0, 2, 1)
        self._history_length = rubbing.step_weights.shape[1]
        self._baseline_estimator = BaselineEstimator(model)
        self._backlash_tracker = BacklashTracker(model)
        self.reset_state()

    def reset_state(self) -> None:
        """Start a new run, which has a baseline of its own. Time restarts at zero."""
        history = np.zeros((self._history_length, len(self.model.rubbing.level_limits)))
        self.state = CollisionDetectorState(
            samples=np.empty((self.model.channel_count, 0), np.float32),
            motion=np.empty((0, 1 + self.model.motion_axis_count)),
            levels=history,
            excess_powers=history,
        )

    def handle_gap(self) -> None:
        """Discard the history but retain the run's baseline. Time restarts at zero."""
        previous = self.state
        self.reset_state()
        self.state.baseline = previous.baseline
        self.state.backlash = BacklashState(previous.backlash.offsets)

    @property
    def baseline_changed(self) -> bool:
        return self.state.baseline.changed

    @property
    def sample_count(self) -> int:
        """The number of samples processed since the last reset."""
        return self.state.dropped_sample_count + int(self.state.samples.shape[1])

    @property
    def score(self) -> float:
        return max(self.state.impact_score, self.state.rubbing_score)

    @property
    def speed_in_training_range(self) -> bool:
        return self.state.speed_in_training_range

    def process_samples(
        self, samples: AccelerationSamples, motion: FloatArray | None, incremental: bool = False
    ) -> list[CollisionAlarm]:
        """Process the next `samples`. `motion` holds the new rows up to the last sample's time.

        With `incremental`, a call runs at most one of the slow path's three stages, to bound its
        cost. The alarms are the same, but a rubbing alarm is returned two calls later.
        """
        if incremental:
            return self._process_block(samples, motion, True)
        alarms = []
        # Each block ends at a baseline update, so that the alarms do not depend on the block size.
        while (length := self._count_samples_to_update()) < samples.shape[1]:
            block_motion = None
            if motion is not None:
                end_s = (self.sample_count + length) / self._rate_hz
                row_count = int(motion[:, 0].searchsorted(end_s)) + 1
                block_motion, motion = motion[:row_count], motion[row_count:]
            alarms += self._process_block(samples[:, :length], block_motion, False)
            samples = samples[:, length:]
        return alarms + self._process_block(samples, motion, False)

    def _count_samples_to_update(self) -> int:
        state, front_end = self.state, self._front_end
        hop_count = max(state.baseline.next_update_count - state.baseline.frame_count - 1, 0)
        end = state.next_frame_index + front_end.frame_length + hop_count * front_end.hop_length
        return max(end - int(state.samples.shape[1]), 1)

    def _process_block(
        self, samples: AccelerationSamples, motion: FloatArray | None, incremental: bool
    ) -> list[CollisionAlarm]:
        state, front_end = self.state, self._front_end
        state.samples = np.concatenate((state.samples, samples), axis=1)
        if motion is not None and self.model.motion_axis_count:
            state.motion = np.concatenate((state.motion, motion))
            self._backlash_tracker.add_motion(state.backlash, motion)
        buffered_count = state.samples.shape[1]
        candidates = []
        first_step_end = state.next_step_index + front_end.ringdown_length
        # The first steps of a run are deferred until a frame has measured the noise floor.
        if buffered_count >= first_step_end and state.baseline.impact_gain:
            max_end = first_step_end + samples.shape[1] + _CATCH_UP_STEPS * front_end.step_length
            candidates = self._detect_impacts(max_end if incremental else buffered_count)
        busy = incremental and (state.unscored_frame_count or len(state.pending_powers))
        if not busy and buffered_count >= state.next_frame_index + front_end.frame_length:
            self._measure_band_powers()
            if incremental:
                return self._apply_holdoff(candidates)
        if len(state.pending_powers):
            self._update_levels(candidates[0].time_s if candidates else math.inf)
            if incremental:
                return self._apply_holdoff(candidates)
        if not state.unscored_frame_count:
            return self._apply_holdoff(candidates)
        candidates += self._detect_rubbing()
        alarms = self._apply_holdoff(sorted(candidates, key=lambda alarm: alarm.time_s))
        alarms += self._classify_alarms()
        self._trim_history()
        return alarms

    def _apply_holdoff(self, candidates: list[CollisionAlarm]) -> list[CollisionAlarm]:
        state, raised = self.state, []
        for alarm in candidates:
            if alarm.time_s >= state.holdoff_until_s:
                state.holdoff_until_s = alarm.time_s + CLASSIFICATION_DELAY_S
                state.unclassified_alarms.append(alarm)
                raised.append(alarm)
        return raised

    def _detect_impacts(self, end: int) -> list[CollisionAlarm]:
        state, front_end, impact = self.state, self._front_end, self.model.impact
        start = state.next_step_index
        energies = front_end.compute_ringdown_energies(state.samples[:, :end], start)
        state.next_step_index += len(energies) * front_end.step_length
        gain = state.baseline.impact_gain
        state.impact_score = max(energies.tolist()) / (gain * impact.threshold)
        if state.impact_score <= 1:
            return []
        high_indices = np.flatnonzero(energies > gain * impact.threshold)
        first_step_end = state.dropped_sample_count + start + front_end.ringdown_length
        times_s = (first_step_end + high_indices * front_end.step_length) / self._rate_hz
        transient_counts = count_transients(state.motion, times_s, impact.hold_s)
        backlash_open = self._backlash_tracker.is_open(state.backlash, times_s, 0.0)
        transient_counts[REVERSAL] = np.maximum(transient_counts[REVERSAL], backlash_open)
        max_speeds = self.model.amplitude_model.speed_range[1]
        steep = detect_steep_ramps(state.motion, times_s, impact.hold_s, max_speeds)
        transient_counts[ACCELERATION_EDGE] = np.maximum(transient_counts[ACCELERATION_EDGE], steep)
        scores = energies[high_indices] / (gain * impact.compute_thresholds(transient_counts))
        state.impact_score = float(scores.max())
        alarm_indices = np.flatnonzero(scores > 1)
        return [
            CollisionAlarm(float(times_s[index]), "impact", float(scores[index]))
            for index in alarm_indices
        ]

    def _measure_band_powers(self) -> None:
        state, front_end = self.state, self._front_end
        state.pending_powers = front_end.compute_band_powers(state.samples, state.next_frame_index)
        state.next_frame_index += len(state.pending_powers) * front_end.hop_length
        consumed_count = min(state.next_frame_index, state.next_step_index)
        state.samples = state.samples[:, consumed_count:]
        state.dropped_sample_count += consumed_count
        state.next_frame_index -= consumed_count
        state.next_step_index -= consumed_count

    def _update_levels(self, impact_s: float) -> None:
        state, model = self.state, self.model
        powers, state.pending_powers = state.pending_powers, _NO_FRAMES
        end_s = self._front_end.compute_frame_ends_s(state.frame_count, len(powers))
        frame_s = model.layout.frame_s
        speeds = compute_frame_speeds(state.motion, end_s, frame_s)
        expected = model.amplitude_model.predict_powers(speeds)
        in_range = model.amplitude_model.is_in_training_range(speeds)
        mask, state.transient_frame_count = find_masked_frames(
            state.motion, end_s, frame_s, model.impact.hold_s, state.transient_frame_count
        )
        baseline, level_limits = state.baseline, model.rubbing.level_limits
        log_ratios = 0.5 * np.log(powers / expected)
        scales = model.amplitude_model.compute_level_scales(expected)
        levels = (log_ratios - baseline.log_gains) * scales
        levels = np.minimum(np.maximum(levels, -level_limits), level_limits)
        if len(state.backlash.open_times_s):
            backlash_open = self._backlash_tracker.is_open(state.backlash, end_s, frame_s)
            max_levels = _BACKLASH_LEVEL_FRACTION * level_limits
            levels[backlash_open] = np.minimum(levels[backlash_open], max_levels)
        levels *= in_range[:, None] * baseline.level_weights
        state.levels = np.concatenate((state.levels, levels))
        extrapolate_masked_frames(state.levels, mask)
        excess_powers = powers - expected * baseline.power_gains
        state.excess_powers = np.concatenate((state.excess_powers, excess_powers))
        # A collision must not become the baseline.
        usable = in_range & ~mask & (end_s > state.holdoff_until_s + HOP_S) & (end_s < impact_s)
        was_significant = baseline.significant
        self._baseline_estimator.add_frames(baseline, log_ratios, scales, usable)
        if baseline.significant and not was_significant:
            # Otherwise the jump of the baseline would be detected as a step in the levels.
            state.levels[:] = 0
        state.speed_in_training_range = bool(in_range[-1])
        state.frame_count += len(powers)
        state.unscored_frame_count = len(powers)

    def _detect_rubbing(self) -> list[CollisionAlarm]:
        state, rubbing = self.state, self.model.rubbing
        count, state.unscored_frame_count = state.unscored_frame_count, 0
        latest = state.levels[-(count + self._history_length - 1) :]
        whitened = estimate_steps(latest, rubbing.step_weights) @ rubbing.whiteners
        scores = np.sqrt(np.square(whitened).sum(axis=2).max(axis=0)) / rubbing.distance_threshold
        projections = (whitened @ self._directions).max(axis=0) / rubbing.signature_threshold
        scores = np.maximum(scores, projections.max(axis=1, initial=0))
        state.rubbing_score = float(scores[-1])
        if scores.max() <= 1:
            return []
        end_s = self._front_end.compute_frame_ends_s(state.frame_count - count, count)
        return [
            CollisionAlarm(
                float(end_s[index]),
                "rubbing",
                float(scores[index]),
                self._select_axis(projections[index]),
            )
            for index in np.flatnonzero(scores > 1)
        ]

    def _select_axis(self, evidence: FloatArray) -> str:
        axis_labels = self.model.axis_labels
        return axis_labels[int(evidence.argmax())] if axis_labels else UNKNOWN_LABEL

    def _classify_alarms(self) -> list[CollisionAlarm]:
        state, rubbing, classified = self.state, self.model.rubbing, []
        while state.unclassified_alarms:
            alarm = state.unclassified_alarms[0]
            alarm_frame_index = self._front_end.find_first_frame_after(alarm.time_s)
            start = alarm_frame_index - state.frame_count + len(state.levels)
            stop = start + round(CLASSIFICATION_DELAY_S / HOP_S) - 1
            if stop > len(state.levels):
                break
            # An impact's ring-down masks the rubbing for one frame length plus one hop. A rubbing
            # alarm lags its onset, so the average includes the four frames before it.
            masked_frames = round(self.model.layout.frame_s / HOP_S) + 1
            skipped_frames = masked_frames if alarm.kind == "impact" else -4
            levels = state.levels[min(start + skipped_frames, stop - 1) : stop].mean(axis=0)
            whitened = levels @ rubbing.whiteners[_CLASSIFICATION_SPAN_INDEX]
            projections = whitened @ self._directions[_CLASSIFICATION_SPAN_INDEX]
            evidence = projections * np.abs(projections) / 2
            if alarm.kind == "impact" and len(rubbing.ringdown_shapes):
                shape = compute_ringdown_shape(state.excess_powers[start:])
                residuals = rubbing.ringdown_shapes - shape
                evidence -= np.square(residuals).sum(axis=1) / (2 * rubbing.ringdown_shape_std**2)
            classified.append(replace(alarm, axis=self._select_axis(evidence), classified=True))
            del state.unclassified_alarms[0]
        return classified

    def _trim_history(self) -> None:
        state = self.state
        state.levels = state.levels[-self._history_length :]
        state.excess_powers = state.excess_powers[-self._history_length :]
        oldest_s = state.dropped_sample_count / self._rate_hz - self.model.impact.hold_s
        first_retained_row = int(state.motion[:, 0].searchsorted(oldest_s)) - _MOTION_MARGIN_ROWS
        state.motion = state.motion[max(first_retained_row, 0) :]
        self._backlash_tracker.discard_before(state.backlash, oldest_s)
