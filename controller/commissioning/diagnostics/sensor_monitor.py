"""Reads the Hall sensors while the operator moves the magnet. It sends nothing to the drive."""

from collections.abc import Iterator
from contextlib import ExitStack

from controller.commissioning.diagnostics.backend import open_standalone_backend
from controller.config.settings import Settings
from controller.simulation.interventions import move_stage_manually
from controller.simulation.simulation import Simulation, create_simulation
from drivers.adc.base import NOMINAL_SUPPLY_V
from drivers.adc.scanner import HallScanner
from drivers.linux.clock import sleep_for
from models.position.estimation.estimator import HallPositionEstimator, PositionMeasurement
from models.position.model import PositionModel
from models.position.sensor_statistics import MovingSensorStatistics

FRAME_PERIOD_S = 0.05
_SCANS_PER_FRAME = 16


class HallSensorMonitor:
    def __init__(
        self,
        settings: Settings,
        model: PositionModel | None,
        exit_stack: ExitStack,
        simulation: Simulation | None = None,
    ) -> None:
        """`exit_stack` closes the devices. `simulation`, if given, replaces them."""
        if simulation is None and settings.simulated:
            simulation = create_simulation(settings)
        self._simulation = simulation
        backend = open_standalone_backend(settings, exit_stack, self._simulation)
        self._clock = backend.clock
        self._scanner = HallScanner(settings.hall, backend.open_spi, backend.clock)
        self._estimator = HallPositionEstimator(model) if model else None
        # The output swings by half the supply in each direction: 500 mV per volt.
        range_mt = 500 * NOMINAL_SUPPLY_V / settings.hall.sensitivity_mv_per_mt
        self.statistics = MovingSensorStatistics(settings.hall.sensor_count, range_mt)
        self.measurement: PositionMeasurement | None = None
        """The latest frame's position, or None without a model or a reading."""
        self.rejected_scan_count = 0
        self.error_message = ""
        """Why the latest frame has no reading."""

    def iterate_frames(self, duration_s: float) -> Iterator[None]:
        """Yield after each frame, at least once, until `duration_s` has elapsed."""
        start_ns = self._clock.get_time_ns()
        while True:
            elapsed_s = (self._clock.get_time_ns() - start_ns) * 1e-9
            if self._simulation:
                move_stage_manually(self._simulation, elapsed_s)
            self._read_frame()
            yield
            if elapsed_s >= duration_s:
                return
            sleep_for(self._clock, FRAME_PERIOD_S)

    def _read_frame(self) -> None:
        scans = [self._scanner.read_scan() for _ in range(_SCANS_PER_FRAME)]
        valid_scans = [scan.fields_mt for scan in scans if scan.fields_mt]
        self.rejected_scan_count += len(scans) - len(valid_scans)
        if len(valid_scans) < _SCANS_PER_FRAME / 2:
            self.error_message = next(scan.error_message for scan in scans if scan.error_message)
            self.measurement = None
            self.statistics.clear_fields()
            return
        self.error_message = ""
        self.statistics.add_scans(valid_scans)
        if self._estimator:
            for fields_mt in valid_scans:
                self.measurement = self._estimator.estimate_position(fields_mt)
