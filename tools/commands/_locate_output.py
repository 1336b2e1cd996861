"""The CSV output of `hallservo locate`."""

import csv
import io
import sys
from functools import lru_cache
from pathlib import Path

from controller.errors import HallservoError
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import PositionModel
from tools.output import print_note
from tools.tables.sweep_csv import open_hall_table


def _format_failed_sensors(failed_mask: int) -> str:
    return " ".join(
        f"hall{bit + 1}" for bit in range(failed_mask.bit_length()) if failed_mask >> bit & 1
    )


@lru_cache(maxsize=1024)
def _format_text_cells(failed_mask: int, error_message: str) -> str:
    """Return the end of a CSV row, from the cell `failed`, with quotes where they are needed."""
    text = io.StringIO()
    row = (_format_failed_sensors(failed_mask), error_message)
    csv.writer(text, lineterminator="\n").writerow(row)
    return text.getvalue()


def print_positions(model: PositionModel, path: Path) -> None:
    """Print a CSV row for each scan, then notes on invalid rows, failed sensors and drift."""
    readings = open_hall_table(path)
    if len(readings.columns) != model.channel_count:
        raise HallservoError(
            f"{path} has {len(readings.columns)} sensors, and the model was trained on "
            f"{model.channel_count}. Use the model of this rig."
        )
    estimate_position = HallPositionEstimator(model).estimate_position
    lines = ["position_mm,valid,sigma_mm,drift,failed,problem\n"]
    invalid_count, cumulative_mask, drift = 0, 0, 0.0
    for chunk in readings.iter_chunks_mt():
        measurements = map(estimate_position, chunk.tolist())
        for position_mm, valid, sigma_mm, error_message, failed_mask, drift in measurements:
            cells = f"{position_mm:.6f},1,{sigma_mm:.6f}" if valid else "nan,0,nan"
            lines.append(f"{cells},{drift:.2f},{_format_text_cells(failed_mask, error_message)}")
            invalid_count += not valid
            cumulative_mask |= failed_mask
        sys.stdout.writelines(lines)
        lines.clear()
    sys.stdout.writelines(lines)
    if invalid_count:
        print_note(
            f"{invalid_count:,} rows have no valid position. The `problem` column gives the cause."
        )
    if cumulative_mask:
        print_note(f"Excluded as faulty in some rows: {_format_failed_sensors(cumulative_mask)}.")
    if drift >= 1:
        print_note("The drift since training has reached the rated drift. Recalibrate.")
