"""Measures the computation time per frame and per reading, by array size and log length."""

import time
from dataclasses import replace

import numpy as np

from models.ranging.methods import CorrectionMethodName, create_corrector
from models.ranging.nodes import GridShape
from tools.benchmarks.ultrasonic.accuracy import calibrate_array
from tools.benchmarks.ultrasonic.scenarios import INDUSTRIAL, simulate_log

GRID_SHAPES = ((20, 20), (63, 63), (200, 200))
_SEED = 1


def measure_cost(
    name: CorrectionMethodName, shape: GridShape, frame_count: int = 150
) -> dict[str, float]:
    """Return the median CPU time per frame, the total of all frames, and per-reading wall times."""
    scenario = replace(
        INDUSTRIAL,
        shape=shape,
        learning_frame_count=40,
        frame_count=frame_count,
        failing_fraction=0.0,
    )
    log = simulate_log(scenario, _SEED)
    corrector = create_corrector(name, calibrate_array(scenario, log), just_calibrated=True)
    timestamps_s = [time.process_time()]
    for frame in log.reading_mm:
        corrector.correct_frame(frame)
        timestamps_s.append(time.process_time())

    correction_times_s, update_times_s = [], []
    for node, reading_mm in enumerate(np.nan_to_num(log.reading_mm[-2, :400]).tolist()):
        start_s = time.perf_counter()
        corrector.correct_reading(node, reading_mm or None)
        corrected_s = time.perf_counter()
        corrector.apply_pending_update()
        update_times_s.append(time.perf_counter() - corrected_s)
        correction_times_s.append(corrected_s - start_s)
    return {
        "nodes": shape[0] * shape[1],
        "frames": frame_count,
        "frame_ms": 1e3 * float(np.median(np.diff(timestamps_s))),
        "total_ms": 1e3 * (timestamps_s[-1] - timestamps_s[0]),
        "correct_one_us": 1e6 * float(np.median(correction_times_s)),
        # Only floor readings cause an update, so the median could miss its cost.
        "absorb_us": 1e6 * float(np.percentile(update_times_s, 80)),
    }
