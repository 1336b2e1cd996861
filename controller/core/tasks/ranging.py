"""The ultrasonic array's task. Each tick processes at most one reading and one model update."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial

from controller.core.faults import Fault
from controller.core.signals import TickInputs
from controller.core.tasks import ranging_settings as objects
from controller.core.tasks.base import AxisView, FaultReport, TaskRequest, WarningClearance
from controller.core.tasks.ranging_settings import (
    NO_VALUE,
    NodeHealth,
    RangingMode,
    RangingTaskConfig,
)
from drivers.canopen_stack.object_dictionary import ObjectDictionary
from drivers.canopen_stack.objects import make_key
from drivers.ultrasonic.reading import EchoStatus, UltrasonicReading
from models.ranging.calibration import RangingCalibration
from models.ranging.calibrator import ArrayCalibrator, ArrayCalibratorState, get_gauge_error
from models.ranging.methods import (
    CorrectorState,
    create_corrector,
    has_persistent_unresolved_step,
    set_gains,
)
from models.ranging.plausibility import exclude_outlier_nodes, get_plausibility_error
from models.ranging.reading_validator import DEAD_MISS_COUNT, RangingSensorHealth

# A distance is invalid once it is this many frames old, because its sensor has missed a ping.
_STALE_FRAMES = 2.0
# The array has failed when no reading arrives for this long plus two ping intervals.
_READING_TIMEOUT_NS = 1_000_000_000
_HOUSEKEEPING_INTERVAL_NS = 250_000_000
_NODE_HEALTH_MAP = {
    RangingSensorHealth.OK: NodeHealth.OK,
    RangingSensorHealth.UNLEARNED: NodeHealth.UNLEARNED,
    RangingSensorHealth.STUCK: NodeHealth.STUCK,
    # The sensor responds again, but the corrector receives no readings during calibration.
    RangingSensorHealth.DEAD: NodeHealth.OK,
}


@dataclass
class RangingTaskState:
    corrector_state: CorrectorState
    distance_mm: list[float | None]
    trigger_ns: list[int | None]
    miss_counts: list[int]
    health: list[int]
    calibrated: bool
    max_age_ns: int
    timeout_ns: int
    faulty_count: int = 0
    now_ns: int = 0
    last_reading_ns: int | None = None
    next_housekeeping_ns: int = 0
    reading_count: int = 0
    update_pending: bool = False
    calibrator_state: ArrayCalibratorState | None = None
    remaining_reading_count: int = 0
    """The number of readings until the calibration ends."""
    calibration_count: int = 0
    """The number of finished calibrations, including failed ones."""
    calibration_error: str = ""
    exception_message: str = ""
    """The last exception, until a frame has passed without one."""
    failure_reading_index: int = 0

    @property
    def mode(self) -> RangingMode:
        reading_age_ns = self.now_ns - (self.last_reading_ns or self.now_ns)
        if self.exception_message or reading_age_ns > self.timeout_ns:
            return RangingMode.FAILED
        if self.calibrator_state:
            return RangingMode.LEARNING
        return RangingMode.RUNNING if self.calibrated else RangingMode.UNLEARNED

    def get_valid_distance_mm(self, node_index: int) -> float | None:
        is_recent = self.now_ns - (self.trigger_ns[node_index] or 0) <= self.max_age_ns
        return self.distance_mm[node_index] if is_recent else None


class RangingTask:
    def __init__(
        self, config: RangingTaskConfig, period_ns: int, dictionary: ObjectDictionary
    ) -> None:
        self._settings = settings = config.settings
        self._dictionary = dictionary
        wiring = settings.wiring
        self._sensor_count, node_count = len(wiring.nodes), wiring.rows * wiring.columns
        frame_ns = 1e9 * settings.compute_frame_period_s(1e9 / period_ns)
        stored = config.calibration and exclude_outlier_nodes(config.calibration)
        stored_error = stored and get_plausibility_error(stored)
        calibration = RangingCalibration.create_uncalibrated(wiring.shape, settings.floor_mm)
        if stored and not stored_error:
            calibration = stored
        self._corrector = create_corrector(
            settings.method, calibration, min_thickness_mm=settings.thinnest_mm
        )
        set_gains(self._corrector, config.tuning)
        self._calibrator = ArrayCalibrator(wiring.shape, settings.floor_mm)
        health = [
            int(NodeHealth.OK if is_calibrated else NodeHealth.UNLEARNED)
            for is_calibrated in calibration.calibrated
        ]
        for node_index in wiring.holes:
            health[node_index] = int(NodeHealth.HOLE)
        self.state = RangingTaskState(
            self._corrector.state,
            distance_mm=[None] * node_count,
            trigger_ns=[None] * node_count,
            miss_counts=[0] * node_count,
            health=health,
            calibrated=calibration is stored,
            max_age_ns=round(_STALE_FRAMES * frame_ns),
            timeout_ns=round(_READING_TIMEOUT_NS + 2 * frame_ns / self._sensor_count),
        )
        if stored_error:
            # The service reports it like any other failed calibration.
            self.state.calibration_error = f"in the stored calibration, {stored_error}"
            self.state.calibration_count = 1
        self.state.faulty_count = self._count_faulty_sensors()
        self._register_readers(node_count)

    def _register_readers(self, node_count: int) -> None:
        readers: dict[int, Callable[[], int]] = {
            objects.MODE: lambda: int(self.state.mode),
            objects.FRAME_COUNT: lambda: self.state.reading_count // self._sensor_count & NO_VALUE,
        }
        node_readers: dict[int, Callable[[int], int]] = {
            objects.DISTANCES_INDEX: self._get_distance_um,
            objects.VALID_INDEX: lambda node_index: int(self._has_valid_distance(node_index)),
            objects.HEALTH_INDEX: lambda node_index: self.state.health[node_index],
            objects.AGES_INDEX: self._get_age_ms,
        }
        for index, reader in node_readers.items():
            for node_index in range(node_count):
                readers[make_key(index, node_index + 1)] = partial(reader, node_index)
        self._dictionary.register_readers(readers)

    def run_cycle(self, inputs: TickInputs, axis: AxisView) -> Iterator[TaskRequest]:
        """An exception becomes a warning, because ranging must never stop the axis."""
        state, reading = self.state, inputs.ranging
        state.now_ns = inputs.time_ns
        if not (reading or state.update_pending or state.now_ns >= state.next_housekeeping_ns):
            return
        self._corrector.restore_state(state.corrector_state)
        try:
            if state.update_pending:
                state.update_pending = False
                self._corrector.apply_pending_update()
            elif not reading:
                yield from self._run_housekeeping()
            if reading:
                self._process_reading(reading)
        except Exception as error:
            state.exception_message = repr(error)[:200]
            state.failure_reading_index = state.reading_count
            state.distance_mm = [None] * len(state.health)
            state.update_pending, state.calibrator_state = False, None
            yield FaultReport(Fault.RANGING_FAILED)

    def _run_housekeeping(self) -> Iterator[TaskRequest]:
        """Start or finish a requested calibration, and renew or clear each warning."""
        state, dictionary = self.state, self._dictionary
        state.next_housekeeping_ns = state.now_ns + _HOUSEKEEPING_INTERVAL_NS
        state.last_reading_ns = state.last_reading_ns or state.now_ns
        if frame_count := dictionary[objects.LEARN_FRAMES]:
            dictionary[objects.LEARN_FRAMES] = 0
            self._start_calibration(frame_count, dictionary[objects.GAUGE_UM] / 1e3 or None)
        elif state.calibrator_state and state.remaining_reading_count <= 0:
            self._finish_calibration(state.calibrator_state)
        mode = state.mode
        needs_calibration = mode is RangingMode.UNLEARNED or (
            mode is RangingMode.RUNNING and has_persistent_unresolved_step(state.corrector_state)
        )
        for warning, is_active in (
            (Fault.RANGING_FAILED, mode is RangingMode.FAILED),
            (Fault.RANGING_UNLEARNED, needs_calibration or state.calibration_error),
            (Fault.RANGER_FAULTY, state.faulty_count),
        ):
            yield FaultReport(warning) if is_active else WarningClearance(warning)

    def _process_reading(self, reading: UltrasonicReading) -> None:
        state = self.state
        node_index, trigger_ns, echo_status, raw_mm = reading
        state.reading_count += 1
        state.last_reading_ns = state.now_ns
        state.trigger_ns[node_index] = trigger_ns
        state.distance_mm[node_index] = None
        miss_count = 0 if raw_mm else state.miss_counts[node_index] + 1
        state.miss_counts[node_index] = miss_count
        readings_since_failure = state.reading_count - state.failure_reading_index
        if state.exception_message and readings_since_failure > self._sensor_count:
            state.exception_message = ""
            self._restart_corrector(self._corrector.calibration, just_calibrated=False)
        if state.calibrator_state:
            state.remaining_reading_count -= 1
            if raw_mm and state.remaining_reading_count >= 0:
                self._calibrator.restore_state(state.calibrator_state)
                self._calibrator.add_reading(node_index, raw_mm)
        elif state.calibrated and not state.exception_message:
            distance_mm = self._corrector.correct_reading(node_index, raw_mm)
            # The range check also rejects NaN.
            if distance_mm and 0 < distance_mm < NO_VALUE / 1e3:
                state.distance_mm[node_index] = distance_mm
            state.update_pending = True
        if miss_count >= DEAD_MISS_COUNT:
            health = NodeHealth[EchoStatus(echo_status).name]
        else:
            health = _NODE_HEALTH_MAP[self._corrector.get_health(node_index)]
        previous_health = state.health[node_index]
        if health != previous_health:
            state.faulty_count += self._is_faulty(health) - self._is_faulty(previous_health)
            state.health[node_index] = int(health)

    def _is_faulty(self, health: int) -> bool:
        if health == NodeHealth.UNLEARNED:
            return self.state.calibrated
        return health not in (NodeHealth.OK, NodeHealth.HOLE)

    def _count_faulty_sensors(self) -> int:
        return sum(map(self._is_faulty, self.state.health))

    def _start_calibration(self, frame_count: int, gauge_mm: float | None) -> None:
        state, settings = self.state, self._settings
        state.calibration_error = get_gauge_error(gauge_mm, settings.floor_mm) or ""
        if frame_count < objects.MIN_LEARN_FRAMES:
            state.calibration_error = (
                f"calibration needs at least {objects.MIN_LEARN_FRAMES} frames"
            )
        if state.calibration_error:
            state.calibration_count += 1
            return
        calibrator = ArrayCalibrator(settings.wiring.shape, settings.floor_mm, gauge_mm)
        state.calibrator_state = calibrator.state
        state.remaining_reading_count = frame_count * self._sensor_count
        state.distance_mm = [None] * len(state.health)

    def _finish_calibration(self, calibrator_state: ArrayCalibratorState) -> None:
        state = self.state
        self._calibrator.restore_state(calibrator_state)
        state.calibrator_state = None
        calibration = self._calibrator.compute_calibration()
        state.calibration_count += 1
        state.calibration_error = self._calibrator.get_error_message(calibration) or ""
        if state.calibration_error:
            self._restart_corrector(self._corrector.calibration, just_calibrated=False)
            return
        self._restart_corrector(calibration, just_calibrated=True)
        state.calibrated = True
        for node_index, is_calibrated in enumerate(calibration.calibrated.tolist()):
            if state.health[node_index] <= NodeHealth.STUCK:
                health = NodeHealth.OK if is_calibrated else NodeHealth.UNLEARNED
                state.health[node_index] = int(health)
        state.faulty_count = self._count_faulty_sensors()

    def _restart_corrector(self, calibration: RangingCalibration, *, just_calibrated: bool) -> None:
        self._corrector.reset_state(calibration, just_calibrated=just_calibrated)
        self.state.corrector_state = self._corrector.state

    def _has_valid_distance(self, node_index: int) -> bool:
        return self.state.get_valid_distance_mm(node_index) is not None

    def _get_distance_um(self, node_index: int) -> int:
        distance_mm = self.state.get_valid_distance_mm(node_index)
        return NO_VALUE if distance_mm is None else round(1e3 * distance_mm)

    def _get_age_ms(self, node_index: int) -> int:
        trigger_ns = self.state.trigger_ns[node_index]
        if trigger_ns is None:
            return NO_VALUE
        return min(max(self.state.now_ns - trigger_ns, 0) // 1_000_000, NO_VALUE)
