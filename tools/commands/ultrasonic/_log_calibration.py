"""Implements `ultrasonic learn` for a log file."""

from pathlib import Path
from typing import Any

import numpy as np

from controller.storage.files import check_no_overwrite
from controller.storage.ranging_file import StoredRangingCalibration, write_ranging_calibration
from models.ranging.calibration import RangingCalibration
from models.ranging.log_processing import (
    compute_log_calibration,
    find_unhealthy_nodes,
    warm_up_corrector,
)
from tools.commands.ultrasonic._health_notes import print_unhealthy_nodes
from tools.commands.ultrasonic._learn_verdict import summarize_nodes
from tools.tables.ranging_log import read_ranging_log


def summarize_calibration(calibration: RangingCalibration) -> dict[str, float]:
    calibrated = calibration.calibrated
    return {
        "rows": calibration.shape[0],
        "columns": calibration.shape[1],
        "noise_mm": calibration.noise_mm,
        "mean_gain_error_pct": 100 * float(calibration.log_gain[calibrated].mean()),
        "gain_spread_pct": 100 * float(calibration.log_gain[calibrated].std()),
        "offset_spread_mm": float(calibration.offset_mm[calibrated].std()),
    }


def calibrate_from_log(
    path: Path, output_path: Path, floor_mm: float, gauge_mm: float | None, frame_count: int | None
) -> dict[str, Any]:
    check_no_overwrite([output_path], [path])
    log = read_ranging_log(path)
    frame_count = frame_count or log.frame_count
    calibration = compute_log_calibration(log, str(path), floor_mm, frame_count, gauge_mm)
    corrector = warm_up_corrector(log, calibration, frame_count)
    stored = StoredRangingCalibration(calibration, corrector.gains, log.origin)
    write_ranging_calibration(output_path, stored)
    print_unhealthy_nodes(log, corrector)
    unhealthy = find_unhealthy_nodes(log, corrector)
    unlearned = [position for positions in unhealthy.values() for position in positions]
    node_count = int(np.count_nonzero(np.bincount(log.node_indices)))
    return summarize_nodes(node_count, unlearned) | summarize_calibration(calibration)
