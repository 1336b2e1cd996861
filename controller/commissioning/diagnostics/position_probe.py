"""Measures the position of a stationary stage, without the loop."""

from typing import NamedTuple

from controller.config.settings import Settings
from controller.realtime.backend import Backend
from drivers.adc.scanner import HallScanner
from models.position.estimation.estimator import HallPositionEstimator, PositionMeasurement
from models.position.model import PositionModel

# Enough for the estimator to converge on the drift and on the excluded sensors.
_SCAN_COUNT = 300


class PositionProbeResult(NamedTuple):
    measurement: PositionMeasurement | None
    """The last measurement, or None if every scan was rejected."""
    swapped_channels: tuple[int, int] | None
    """The indices of two channels whose wires are swapped, in ascending order."""
    last_scan_error: str


def probe_position(
    settings: Settings, model: PositionModel, backend: Backend
) -> PositionProbeResult:
    scanner = HallScanner(settings.hall, backend.open_spi, backend.clock)
    estimator = HallPositionEstimator(model)
    scans = [scanner.read_scan() for _ in range(_SCAN_COUNT)]
    measurements = [estimator.estimate_position(scan.fields_mt) for scan in scans if scan.fields_mt]
    return PositionProbeResult(
        measurements[-1] if measurements else None,
        estimator.get_swapped_channels(),
        scans[-1].error_message,
    )
