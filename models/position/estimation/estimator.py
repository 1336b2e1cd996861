"""Estimates a position, its standard deviation and its validity from one Hall scan."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from models.position.estimation.field_map_estimator import EstimatorState, FieldMapEstimator
from models.position.estimation.inference import NetworkInference
from models.position.model import PositionModel

NO_READING = "a reading is missing"
_OUTLIER_LIMIT_MT = 1e6
_MAX_SKEW_MM = 1.0


class PositionMeasurement(NamedTuple):
    position_mm: float
    """While invalid, the last valid position."""
    valid: bool
    sigma_mm: float
    error_message: str
    """The reason that the position is invalid, or an empty string."""
    failed_mask: int
    """Bit i is set while sensor i+1 is excluded as faulty."""
    drift_fraction: float
    """The drift as a fraction of the rated drift. At 1.0 or more, recalibration is due."""


@dataclass(slots=True)
class HallEstimatorState:
    position_mm: float
    sigma_mm: float
    field_map_state: EstimatorState | None
    """None for the published method, which has no state between scans."""


class HallPositionEstimator:
    def __init__(self, model: PositionModel) -> None:
        self._model = model
        self._network = NetworkInference(model)
        self._coupling = model.coupling_mt_per_n if model.coupling_mt_per_n.any() else None
        field_map = model.field_map
        self._field_map_estimator = (
            FieldMapEstimator(model, field_map, self._network) if field_map else None
        )
        # Warm up every code path, so that no lazy initialisation happens in the real-time loop.
        self.state = self._create_state()
        warmup_scans_mt = [[0.0] * model.channel_count]
        if self._field_map_estimator:
            warmup_scans_mt = self._field_map_estimator.build_warmup_scans()
        for scan_mt in warmup_scans_mt:
            self.estimate_position(scan_mt)
        self.state = self._create_state()

    def get_swapped_channels(self) -> tuple[int, int] | None:
        """Return the indices of two channels that are detected as swapped, in ascending order."""
        field_map, state = self._model.field_map, self.state.field_map_state
        if field_map is None or state is None or (pair := state.faults.swapped_pair) is None:
            return None
        first, second = sorted(int(field_map.used_channels[index]) for index in pair)
        return first, second

    def _create_state(self) -> HallEstimatorState:
        estimator, model = self._field_map_estimator, self._model
        field_map_state = estimator.create_state() if estimator else None
        return HallEstimatorState(model.range_mm[0], model.network_rmse_mm, field_map_state)

    def estimate_position(
        self,
        fields_mt: Sequence[float],
        scan_count: int = 1,
        skew_mm: float = 0.0,
        force_n: float = 0.0,
    ) -> PositionMeasurement:
        """Estimate the position from `fields_mt`, the mean of `scan_count` scans.

        Channel i of n was sampled skew_mm * (i - (n - 1) / 2) beyond the reported position,
        while the motor produced `force_n`.
        """
        state, scan_mt = self.state, self._network.fields_mt
        scan_mt[:] = fields_mt
        complete = math.hypot(*fields_mt) < _OUTLIER_LIMIT_MT
        if not complete:
            scan_mt[~(np.abs(scan_mt) < _OUTLIER_LIMIT_MT)] = _OUTLIER_LIMIT_MT
        if not (abs(skew_mm) < _MAX_SKEW_MM and abs(force_n) < _OUTLIER_LIMIT_MT):
            skew_mm = force_n = 0.0
        if self._coupling is not None:
            scan_mt -= force_n * self._coupling
        if self._field_map_estimator is None or (field_map_state := state.field_map_state) is None:
            if complete:
                state.position_mm = self._network.predict_position_mm()
            return PositionMeasurement(
                state.position_mm, complete, state.sigma_mm, "" if complete else NO_READING, 0, 0.0
            )
        result = self._field_map_estimator.estimate_position(
            field_map_state, scan_count, skew_mm, force_n
        )
        error_message = ""
        if isinstance(result, str):
            error_message = result if complete else NO_READING
        else:
            state.position_mm, state.sigma_mm = result
        failed_mask = field_map_state.faults.failed_mask
        return PositionMeasurement(
            state.position_mm,
            not error_message,
            state.sigma_mm,
            error_message,
            failed_mask,
            field_map_state.drift_fraction,
        )
