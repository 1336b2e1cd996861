"""Calibrates from a log and corrects it, with the same classes as the real-time task."""

from collections.abc import Callable

import numpy as np

from models.arrays import FloatArray
from models.errors import DataError
from models.ranging.calibration import RangingCalibration
from models.ranging.calibrator import ArrayCalibrator
from models.ranging.methods import CorrectionMethodName, RangeCorrector, create_corrector
from models.ranging.nodes import MIN_THICKNESS_MM
from models.ranging.reading_log import ReadingLog
from models.ranging.reading_validator import RangingSensorHealth

# Enough for the adaptive gains and the Pearson matrix to converge.
_WARM_UP_FRAMES = 500


def compute_log_calibration(
    log: ReadingLog, source: str, floor_mm: float, frame_count: int, gauge_mm: float | None
) -> RangingCalibration:
    """Calibrate from the first `frame_count` frames. `source` names the log in error messages."""
    if frame_count > log.frame_count:
        raise DataError(
            f"{source} has {log.frame_count:,} frames, fewer than the {frame_count:,} to learn "
            "from. Lower --learn-frames."
        )
    calibrator = ArrayCalibrator(log.shape, floor_mm, gauge_mm)
    if log.is_sparse:
        rows = log.row_order[: log.frame_starts[frame_count]]
        for node_index, distance_mm in log.iter_readings(rows):
            if distance_mm is not None:
                calibrator.add_reading(node_index, distance_mm)
    else:
        for frame_index in range(frame_count):
            calibrator.add_frame(log.build_frame_mm(log.get_frame_rows(frame_index)))
    calibration = calibrator.compute_calibration(log.estimate_resolution_mm())
    if error_message := calibrator.get_error_message(calibration):
        raise DataError(f"{source}: in the first {frame_count:,} frames, {error_message}.")
    return calibration


def warm_up_corrector(
    log: ReadingLog,
    calibration: RangingCalibration,
    frame_count: int,
    method_name: CorrectionMethodName = "default",
    min_thickness_mm: float = MIN_THICKNESS_MM,
) -> RangeCorrector:
    """Return a corrector that has processed the first `frame_count` frames in reverse.

    Its gains have then converged, and its estimate of the air is that of frame 0.
    """
    corrector = create_corrector(
        method_name, calibration, just_calibrated=True, min_thickness_mm=min_thickness_mm
    )
    _correct_frames(log, corrector, range(min(frame_count - 1, _WARM_UP_FRAMES), 0, -1))
    return corrector


def correct_log(
    log: ReadingLog, corrector: RangeCorrector, report_progress: Callable[[float], None]
) -> FloatArray:
    """Return each row's corrected distance in mm, or NaN if it is invalid."""
    return _correct_frames(log, corrector, range(log.frame_count), report_progress)


def find_unhealthy_nodes(
    log: ReadingLog, corrector: RangeCorrector
) -> dict[RangingSensorHealth, list[tuple[int, int]]]:
    """Return the grid positions of the log's nodes whose health is not OK, grouped by health."""
    positions_by_health: dict[RangingSensorHealth, list[tuple[int, int]]] = {}
    for node_index in np.flatnonzero(np.bincount(log.node_indices)).tolist():
        if (health := corrector.get_health(node_index)) != RangingSensorHealth.OK:
            positions_by_health.setdefault(health, []).append(log.get_grid_position(node_index))
    return positions_by_health


def _correct_frames(
    log: ReadingLog,
    corrector: RangeCorrector,
    frame_indices: range,
    report_progress: Callable[[float], None] = lambda _: None,
) -> FloatArray:
    corrected_mm = np.full(len(log.node_indices), np.nan)
    is_sparse = log.is_sparse
    for frame_index in frame_indices:
        rows = log.get_frame_rows(frame_index)
        if is_sparse:
            for row, reading in zip(rows.tolist(), log.iter_readings(rows), strict=True):
                corrected_mm[row] = corrector.correct_reading(*reading)
                corrector.apply_pending_update()
        else:
            distance_mm, valid = corrector.correct_frame(log.build_frame_mm(rows))
            corrected_mm[rows] = np.where(valid, distance_mm, np.nan)[log.node_indices[rows]]
        report_progress(frame_index / log.frame_count)
    return corrected_mm
