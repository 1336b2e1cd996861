"""The collision task: it runs the detector, monitors the accelerometer, and reacts to alarms.

It runs after the drive command has been sent, so it never delays the servo. An alarm therefore
takes effect in the command of the next tick.
"""

import math
import struct
from collections.abc import Generator, Iterator
from dataclasses import dataclass

import numpy as np

from controller.core.components import ComponentRegistry
from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase
from controller.core.signals import TickInputs
from controller.core.tasks import collision_settings as objects
from controller.core.tasks.base import (
    AxisView,
    BackOffRequest,
    FaultDetailUpdate,
    FaultReport,
    StopRequest,
    TaskRequest,
)
from controller.core.tasks.collision_settings import CollisionTaskConfig
from drivers.accelerometers.base import SAMPLE_BYTES, SampleBurst
from drivers.canopen_stack.object_dictionary import ObjectDictionary
from models.collision.model_file import decode_model
from models.collision.paper import RATE_TOLERANCE
from models.collision.segments import UNKNOWN_LABEL, AccelerationSamples, CollisionAlarm

_SAMPLE_TIMEOUT_NS = 30_000_000
# The detector restarts after every gap, so a stream with frequent gaps counts as lost.
_MIN_CONTINUOUS_NS = 100_000_000
_MAX_DISCONTINUOUS_NS = 1_000_000_000
# For this long after an alarm, the demand may lead the stage by at most this distance.
_LEAD_LIMIT_DURATION_NS = 100_000_000
_MAX_DEMAND_LEAD_MM = 0.02
_MIN_BACK_OFF_MM_S = 5.0
# The longest detection latency. After a reversal within it, the obstacle's side is unknown.
_MAX_IMPACT_LATENCY_NS = 20_000_000
_MAX_RUBBING_LATENCY_NS = 1_000_000_000
_ALARM_TYPE_CODES = {"impact": 1, "rubbing": 2, "window": 3}
_NAMED_AXES = (UNKNOWN_LABEL, "x", "y", "z")
_COLLISION_FAULTS = (Fault.COLLISION, Fault.COLLISION_HEARD, Fault.COLLISION_LOCATED)
_U16_MAX = 0xFFFF


def decode_acceleration_g(samples: bytes, g_per_count: float) -> AccelerationSamples:
    counts = np.frombuffer(samples, "<i2").reshape(-1, 3).T
    samples_g: AccelerationSamples = counts * np.float32(g_per_count)
    return samples_g


@dataclass
class CollisionTaskState:
    last_sample_ns: int | None = None
    last_gap_ns: int = 0
    last_continuous_ns: int = 0
    last_sample: bytes = b""
    alarm: CollisionAlarm | None = None
    alarm_count: int = 0
    awaiting_classification: bool = False
    detecting: bool = True
    """Whether the detector may hold the state of a run."""
    direction: float = 0.0
    """The sign of the latest motion, which began at `origin_mm` and ended at `last_motion_ns`."""
    origin_mm: float = 0.0
    last_motion_ns: int = 0
    last_opposite_motion_ns: int | None = None
    alarm_direction: float = 0.0
    """`direction` at the time of the alarm."""
    lead_limit_until_ns: int = 0
    pending_back_off: tuple[float, float] | None = None
    """The target in mm and the speed in mm/s, to be requested once the stop has finished."""


class CollisionTask:
    def __init__(
        self, config: CollisionTaskConfig, dictionary: ObjectDictionary, registry: ComponentRegistry
    ) -> None:
        self.state = CollisionTaskState()
        self._config = config
        self._detector = None
        if config.model:
            trained_model = decode_model(config.model, "the collision model")
            self._detector = trained_model.create_detector(trained_model.model.rate_hz)
            registry.register_component("collision_detector", self._detector)
        dictionary.register_readers(
            {
                objects.SCORE: lambda: self.score,
                objects.ALARM_COUNT: lambda: self.state.alarm_count & _U16_MAX,
                objects.ALARM_AXIS: lambda: self._get_alarm_summary()[0],
                objects.ALARM_TYPE: lambda: self._get_alarm_summary()[1],
                objects.ALARM_SCORE: lambda: self._get_alarm_summary()[2],
            }
        )

    @property
    def score(self) -> float:
        return self._detector.score if self._detector else 0.0

    @property
    def emcy_details(self) -> dict[Fault, bytes]:
        """The manufacturer-specific EMCY bytes that describe the latest alarm."""
        if self.state.alarm is None:
            return {}
        axis_code, alarm_type, score = self._get_alarm_summary()
        details = struct.pack("<BBH", axis_code, alarm_type, min(round(100 * score), _U16_MAX))
        return dict.fromkeys(_COLLISION_FAULTS, details)

    def run_cycle(self, inputs: TickInputs, axis: AxisView) -> Iterator[TaskRequest]:
        detector, state, burst = self._detector, self.state, inputs.vibration
        if detector is None:
            return
        rate_hz = detector.model.rate_hz
        self._track_direction(axis)
        samples_valid = yield from self._check_accelerometer(burst, rate_hz, axis)
        armed = self._is_armed(axis)
        detection_required = armed or state.awaiting_classification
        if detection_required and burst.gap:
            detector.handle_gap()
            state.awaiting_classification = False
        elif state.detecting and not detection_required:
            detector.reset_state()
        state.detecting = detection_required
        if samples_valid and detection_required:
            samples = decode_acceleration_g(burst.samples, burst.g_per_count)
            end_s = (detector.sample_count + samples.shape[1]) / rate_hz
            motion = np.array([[end_s, axis.demand.velocity_mm_s]])
            for alarm in detector.process_samples(samples, motion, incremental=True):
                if alarm.classified:
                    yield from self._handle_classification(alarm)
                elif armed:
                    yield self._handle_alarm(alarm, axis)
            if armed and not detector.speed_in_training_range:
                yield FaultReport(Fault.SPEED_UNFAMILIAR)
            if armed and detector.baseline_changed:
                yield FaultReport(Fault.VIBRATION_BASELINE_CHANGED)
        if inputs.time_ns < state.lead_limit_until_ns and self._is_demand_leading(axis):
            yield StopRequest()
        if state.pending_back_off:
            yield from self._request_back_off(BackOffRequest(*state.pending_back_off), axis)

    def _is_armed(self, axis: AxisView) -> bool:
        # A test force, and the reaction to a collision, are not in the training data.
        state_machine = axis.state_machine
        reacting = state_machine.fault is Fault.COLLISION
        return state_machine.servo_active and not (reacting or axis.excitation_active)

    def _check_accelerometer(
        self, burst: SampleBurst, rate_hz: float, axis: AxisView
    ) -> Generator[TaskRequest, None, bool]:
        """Return whether `burst` is usable, and report a sensor that gives no usable samples."""
        state, now_ns, samples = self.state, axis.state_machine.now_ns, burst.samples
        if state.last_sample_ns is None:
            state.last_sample_ns = state.last_gap_ns = state.last_continuous_ns = now_ns
        rate_matches = abs(burst.rate_hz / rate_hz - 1) <= RATE_TOLERANCE
        # A working sensor has noise, so constant samples indicate a stuck bus.
        if rate_matches and samples != state.last_sample * (len(samples) // SAMPLE_BYTES):
            state.last_sample_ns, state.last_sample = now_ns, samples[-SAMPLE_BYTES:]
        if burst.gap:
            state.last_gap_ns = now_ns
        elif now_ns - state.last_gap_ns >= _MIN_CONTINUOUS_NS:
            state.last_continuous_ns = now_ns
        timed_out = now_ns - state.last_sample_ns > _SAMPLE_TIMEOUT_NS
        if not timed_out and now_ns - state.last_continuous_ns <= _MAX_DISCONTINUOUS_NS:
            return rate_matches and bool(samples)
        if samples and not rate_matches:
            detail = f"it runs at {burst.rate_hz:.0f} Hz, and the model is for {rate_hz:.0f} Hz"
        else:
            detail = "" if timed_out else "its sample stream has repeated gaps"
        if self._config.reaction != "warn" and axis.state_machine.active:
            yield FaultReport(Fault.ACCELEROMETER_LOST, detail)
        yield FaultReport(Fault.ACCELEROMETER_SILENT)
        return False

    def _track_direction(self, axis: AxisView) -> None:
        state, demand = self.state, axis.demand
        if axis.state_machine.phase is AxisPhase.OFF:
            state.direction, state.last_opposite_motion_ns, state.lead_limit_until_ns = 0.0, None, 0
        elif demand.velocity_mm_s:
            if demand.velocity_mm_s * state.direction <= 0:
                state.last_opposite_motion_ns = state.last_motion_ns if state.direction else None
                state.direction = math.copysign(1, demand.velocity_mm_s)
                state.origin_mm = demand.position_mm
            state.last_motion_ns = axis.state_machine.now_ns

    def _handle_alarm(self, alarm: CollisionAlarm, axis: AxisView) -> FaultReport:
        state, now_ns = self.state, axis.state_machine.now_ns
        state.alarm = alarm
        state.alarm_count += 1
        state.awaiting_classification = True
        if self._config.reaction == "warn":
            return FaultReport(Fault.COLLISION_HEARD)
        state.alarm_direction = state.direction
        state.lead_limit_until_ns = now_ns + _LEAD_LIMIT_DURATION_NS
        latency_ns = _MAX_IMPACT_LATENCY_NS if alarm.kind == "impact" else _MAX_RUBBING_LATENCY_NS
        # No back-off may follow a stop that was already requested.
        back_off = (
            self._config.reaction == "back_off" and axis.state_machine.phase is AxisPhase.RUNNING
        )
        if back_off and self._is_unidirectional(now_ns - latency_ns):
            position_mm = axis.estimate.position_mm
            travelled_mm = state.direction * (position_mm - state.origin_mm)
            back_off_mm = min(self._config.back_off_mm, max(travelled_mm, 0))
            speed_mm_s = max(abs(axis.demand.velocity_mm_s), _MIN_BACK_OFF_MM_S)
            state.pending_back_off = position_mm - state.direction * back_off_mm, speed_mm_s
        return FaultReport(Fault.COLLISION, _format_alarm(alarm))

    def _is_unidirectional(self, since_ns: int) -> bool:
        """Return whether the demand has moved since `since_ns`, and in one direction only."""
        state = self.state
        opposite_ns = state.last_opposite_motion_ns or since_ns
        return opposite_ns <= since_ns <= state.last_motion_ns

    def _is_demand_leading(self, axis: AxisView) -> bool:
        """A decelerating demand runs on into the obstacle, which increases the contact force."""
        lead_mm = axis.demand.position_mm - axis.estimate.position_mm
        exceeds_limit = self.state.alarm_direction * lead_mm > _MAX_DEMAND_LEAD_MM
        return exceeds_limit and axis.state_machine.servo_active

    def _request_back_off(self, request: BackOffRequest, axis: AxisView) -> Iterator[TaskRequest]:
        state, state_machine = self.state, axis.state_machine
        allowed = state_machine.fault is Fault.COLLISION and not state_machine.stop_requested
        if not (allowed and state_machine.servo_active):
            state.pending_back_off = None
        elif state_machine.phase is AxisPhase.BRAKING and axis.trajectory_finished:
            yield request
            state.pending_back_off, state.lead_limit_until_ns = None, 0

    def _handle_classification(self, alarm: CollisionAlarm) -> Iterator[TaskRequest]:
        state = self.state
        if state.alarm is None or alarm.time_s != state.alarm.time_s:
            return
        state.alarm, state.awaiting_classification = alarm, False
        if alarm.axis != UNKNOWN_LABEL:
            yield FaultReport(Fault.COLLISION_LOCATED)
        yield FaultDetailUpdate(Fault.COLLISION, _format_alarm(alarm))

    def _get_alarm_summary(self) -> tuple[int, int, float]:
        """Return the latest alarm's axis code, type code and score, as in object 0x2200."""
        alarm = self.state.alarm
        if alarm is None or self._detector is None:
            return 0, 0, 0.0
        labels = self._detector.model.axis_labels
        ordered_labels = [*_NAMED_AXES, *(label for label in labels if label not in _NAMED_AXES)]
        score = min(alarm.score, 1e30)
        return ordered_labels.index(alarm.axis), _ALARM_TYPE_CODES[alarm.kind], score


def _format_alarm(alarm: CollisionAlarm) -> str:
    location = "" if alarm.axis == UNKNOWN_LABEL else f" on {alarm.axis}"
    return f"{alarm.kind}{location}, {alarm.score:.1f} times the limit"
