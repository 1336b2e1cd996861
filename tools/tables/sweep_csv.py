"""Reads sweeps and Hall readings from tables, in millitesla, volts or counts."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from controller.storage.sweep_file import FORMAT_VERSION
from models.arrays import FloatArray
from models.position.field_map import ZERO_VOLTS_MT
from models.position.training.sweep import CalibrationSweep
from models.position.training.sweep_statistics import MAX_READING_MT, MAX_SENSORS
from tools.tables.reader import Column, TableReader, open_table
from tools.tables.units import TO_MILLIMETRES, UnitConversions, parse_unit

MAX_SWEEP_ROWS = 1_000_000
_MT_PER_VOLT, _VOLTS_PER_COUNT = 40.0, 78.125e-6
_TO_MILLITESLA: UnitConversions = {
    "mt": (1, 0),
    "t": (1e3, 0),
    "ut": (1e-3, 0),
    "g": (0.1, 0),
    "v": (_MT_PER_VOLT, ZERO_VOLTS_MT),
    "mv": (_MT_PER_VOLT / 1000, ZERO_VOLTS_MT),
    "counts": (_MT_PER_VOLT * _VOLTS_PER_COUNT, ZERO_VOLTS_MT),
}
_HALL_COLUMN_PATTERN = re.compile(r"hall(\d{1,4})_?(.*)")
_METADATA_PATTERN = re.compile(r"# *hallservo (\w+): *([^,;|\t\"\n]*)", re.IGNORECASE)
_MAX_INCOMPLETE_FRACTION = 0.2


@dataclass(frozen=True, slots=True)
class HallTable:
    table: TableReader
    columns: list[Column]

    def iter_chunks_mt(self) -> Iterator[FloatArray]:
        return (chunk.values for chunk in self.table.read_chunks(self.columns))


def open_hall_table(path: Path) -> HallTable:
    table = open_table(
        path,
        lambda names: sum(bool(_HALL_COLUMN_PATTERN.fullmatch(name)) for name in names) >= 2,
        "two or more of hall1_mt, hall2_mt and so on (or hall1_v, or hall1_counts)",
    )
    location = table.header_location
    matches = sorted(
        (int(match[1]), index, parse_unit(match[2]))
        for index, name in enumerate(table.layout.column_names)
        if (match := _HALL_COLUMN_PATTERN.fullmatch(name))
    )
    # A column such as hall1_noise is ignored if its sensor has another with a known unit.
    known_numbers = {number for number, _, unit in matches if unit in _TO_MILLITESLA}
    matches = [m for m in matches if m[2] in _TO_MILLITESLA or m[0] not in known_numbers]
    columns = [table.get_column(index, unit, _TO_MILLITESLA) for _, index, unit in matches]
    numbers = [number for number, _, _ in matches]
    for expected, number in enumerate(numbers, min(numbers[0], 1)):
        if number != expected:
            cause = f"hall{expected} has no column"
            if number < expected:
                cause = f"hall{number} has two columns"
            raise HallservoError(
                f"{location}: {cause}. Use one column per sensor, numbered from 1."
            )
    if len(columns) > MAX_SENSORS:
        raise HallservoError(
            f"{location}: {len(columns)} sensors exceed the limit of {MAX_SENSORS}."
        )
    return HallTable(table, columns)


def read_sweep(path: Path) -> CalibrationSweep:
    readings = open_hall_table(path)
    table = readings.table
    positions = table.find_columns("position", TO_MILLIMETRES)
    positions = [column for column in positions if column.unit == "mm"] or positions
    columns = [table.select_column(positions, "position_mm"), *readings.columns]
    lines, numbers = table.read_all(columns, MAX_SWEEP_ROWS, "A few thousand are enough.")
    if not len(lines):
        raise HallservoError(
            f"{path} has too few points: no rows follow its header. Record a sweep."
        )
    # An empty column becomes a constant 0 mT, which training reports and excludes.
    numbers[:, 1:][:, np.isnan(numbers[:, 1:]).all(axis=0)] = 0.0
    limits = [np.inf] + [MAX_READING_MT] * len(readings.columns)
    out_of_range = np.argwhere(np.abs(numbers) >= limits)
    if len(out_of_range):
        row, column = out_of_range[0]
        name = columns[column].name
        raise HallservoError(
            f"{path}:{lines[row]}: {name} is out of range. Correct or remove the row."
        )
    complete = ~np.isnan(numbers).any(axis=1)
    skipped = tuple(lines[~complete].tolist())
    if len(skipped) > _MAX_INCOMPLETE_FRACTION * len(lines):
        raise HallservoError(
            f"{path}:{skipped[0]}: this row and {len(skipped) - 1} more have an empty cell. "
            "Fill them in, or record the sweep again."
        )
    metadata = _parse_metadata(table)
    return CalibrationSweep(
        numbers[complete, 0],
        numbers[complete, 1:],
        metadata.get("simulated") == "true",
        _parse_sensor_values(readings, metadata, "noise_mt"),
        _parse_sensor_values(readings, metadata, "coupling_mt_per_n"),
        skipped,
    )


def _parse_metadata(table: TableReader) -> dict[str, str]:
    entries = _METADATA_PATTERN.findall("\n".join(table.layout.preamble))
    metadata = {key.lower(): text.strip().lower() for key, text in entries}
    if metadata.get("sweep", str(FORMAT_VERSION)) != str(FORMAT_VERSION):
        raise HallservoError(f"{table.path} has a newer format version. Upgrade hallservo.")
    return metadata


def _parse_sensor_values(
    readings: HallTable, metadata: dict[str, str], key: str
) -> FloatArray | None:
    if key not in metadata:
        return None
    try:
        values = np.array(metadata[key].split(), dtype=np.float64)
    except ValueError:
        values = np.empty(0)
    if len(values) != len(readings.columns) or not (np.abs(values) < MAX_READING_MT).all():
        raise HallservoError(
            f"{readings.table.path}: the line '# hallservo {key}' needs a number for each of "
            f"{len(readings.columns)} sensors. Correct or remove it."
        )
    return values
