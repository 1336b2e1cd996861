"""Collects the scans at each position that the operator enters, and saves them for --resume."""

import re
from collections.abc import Callable
from pathlib import Path

import numpy as np

from controller.commissioning.calibration.operator_requests import set_simulated_micrometer
from controller.commissioning.calibration.trace import record_trace
from controller.commissioning.operator_interface import OperatorInterface
from controller.service.axis_client import AxisClient
from controller.service.session import AxisSession
from controller.storage.sweep_file import write_sweep
from models.arrays import FloatArray
from models.position.training.sweep import CalibrationSweep

MIN_POINTS = 30
_SCANS_PER_POINT = 100
_SETTLE_S = 0.05
_MIN_RECORD_S = 0.1
_MIN_RECORD_TICKS = 50
_STANDSTILL_SIGMAS = 1.5
_STANDSTILL_MT = 0.02
_POSITION_PATTERN = re.compile(r"([-+]?(?:\d{1,5}(?:[.,]\d*)?|[.,]\d+)) *(?:mm)?")

ScansByPosition = dict[float, FloatArray]
"""The scans at each entered position in mm, in the order of entry."""
SweepReader = Callable[[Path], CalibrationSweep]
"""Injected, because the operator may have edited the file, which needs the lenient reader."""


def build_sweep(points: ScansByPosition, simulated: bool) -> CalibrationSweep:
    positions_mm = np.repeat(list(points), [len(scans) for scans in points.values()])
    return CalibrationSweep(positions_mm, np.vstack(list(points.values())), simulated)


def load_saved_points(
    sweep_path: Path, read_sweep: SweepReader, sensor_count: int
) -> ScansByPosition:
    if not sweep_path.exists():
        return {}
    saved = read_sweep(sweep_path)
    entered_mm = dict.fromkeys(saved.positions_mm.tolist())
    # Only the sweep of an automatic calibration has noise_mt.
    if saved.fields_mt.shape[1] != sensor_count or saved.noise_mt is not None:
        return {}
    return {
        position_mm: saved.fields_mt[saved.positions_mm == position_mm]
        for position_mm in entered_mm
    }


def collect_points(
    session: AxisSession, operator: OperatorInterface, points: ScansByPosition, sweep_path: Path
) -> None:
    operator.show_note(
        f"The motor stays off. Set the stage to {MIN_POINTS} or more evenly spaced positions, "
        "always approaching from the same side, and enter each in mm. `undo` removes the last "
        "point, `undo 3.2` removes the point at 3.2 mm, and `done` finishes. "
        "Every point is saved immediately: --resume continues after an interruption."
    )
    while True:
        text = operator.read_response(session, f"Position {len(points) + 1}:").lower()
        if text == "done" and len(points) >= MIN_POINTS:
            return
        if text == "done":
            operator.show_note(
                f"There are {len(points)} points. Add at least {MIN_POINTS - len(points)}."
            )
        elif text.startswith("undo"):
            _remove_point(operator, text.removeprefix("undo").strip(), points)
        elif (position_mm := _parse_position(text)) is not None:
            _record_point(session, operator, position_mm, points)
        elif text:
            operator.show_note("Invalid position. Enter a number such as 3.25, `undo` or `done`.")
        if points:
            write_sweep(sweep_path, build_sweep(points, session.settings.simulated))
        else:
            sweep_path.unlink(missing_ok=True)


def _parse_position(text: str) -> float | None:
    match = _POSITION_PATTERN.fullmatch(text)
    # The sweep file stores 6 decimals.
    return round(float(match[1].replace(",", ".")), 6) if match else None


def _remove_point(operator: OperatorInterface, argument: str, points: ScansByPosition) -> None:
    position_mm = _parse_position(argument) if argument else next(reversed(points), None)
    if position_mm is None or points.pop(position_mm, None) is None:
        operator.show_note("There is no such point.")
    else:
        operator.show_note(f"Removed the point at {position_mm:g} mm.")


def _record_point(
    session: AxisSession, operator: OperatorInterface, position_mm: float, points: ScansByPosition
) -> None:
    set_simulated_micrometer(session, position_mm)
    client = AxisClient(session)
    client.run_for(_SETTLE_S)
    with record_trace(session) as trace:
        client.run_for(max(_MIN_RECORD_S, _MIN_RECORD_TICKS * trace.period_s))
    fields_mt = trace.get_scans()[2]
    early_mt, late_mt = np.array_split(fields_mt, 2)
    noise_mt = np.minimum(early_mt.std(axis=0), late_mt.std(axis=0))
    change_mt = np.abs(early_mt.mean(axis=0) - late_mt.mean(axis=0))
    if np.any(change_mt > _STANDSTILL_SIGMAS * noise_mt + _STANDSTILL_MT):
        operator.show_note("The stage was still moving. Enter the position again at standstill.")
        return
    points.pop(position_mm, None)  # A repeated position becomes the last entry, for `undo`.
    points[position_mm] = fields_mt[:: max(len(fields_mt) // _SCANS_PER_POINT, 1)]
