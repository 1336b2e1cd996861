"""Reads the log of an ultrasonic array: one row for each node in each frame, in any order."""

import re
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from models.arrays import BoolArray, FloatArray
from models.ranging.nodes import GridShape, mask_missing_readings
from models.ranging.reading_log import ReadingLog
from tools.tables.reader import Column, TableReader, open_table
from tools.tables.units import TO_MILLIMETRES, parse_unit_suffix

MAX_ROWS = 50_000_000
MAX_NODES = 250_000
MAX_SIDE = 10_000
INPUT_COLUMNS = ("frame", "row", "col", "distance_mm")
_INDEX_PATTERNS = {
    name: re.compile(rf"({stem})(_(no|nr|number|index|id|counts?))?")
    for name, stem in (("frame", "frame"), ("row", "row"), ("col", "col|column"))
}


@dataclass(frozen=True, slots=True)
class RangingLog(ReadingLog):
    """The readings, with what is needed to print their file again."""

    table: TableReader
    columns: list[Column]
    """The file's columns for frame, row, col and distance_mm."""
    values: FloatArray
    """The parsed values of those columns."""
    true_mm: FloatArray | None


def read_ranging_log(
    path: Path, grid: tuple[GridShape, tuple[int, int]] | None = None, *, with_truth: bool = False
) -> RangingLog:
    """`grid` is the shape and origin that the log must fit. By default the rows define both."""
    table = open_table(path, _is_header, "the columns frame, row, col and distance_mm")
    columns = _find_input_columns(table)
    truth_columns = [
        Column(index, name, unit, *TO_MILLIMETRES[unit])
        for index, name in enumerate(table.layout.column_names)
        if with_truth and (unit := parse_unit_suffix(name)) and unit in TO_MILLIMETRES
        if name.rpartition("_")[0] == "true"
    ]
    line_numbers, values = table.read_all(
        columns + truth_columns[:1], MAX_ROWS, "Split it, and use --learned."
    )
    if not len(values):
        raise HallservoError(f"{path} has no rows below its header. Is it the right file?")

    def reject_first_row(invalid: BoolArray, cause: str) -> None:
        if invalid.any():
            raise HallservoError(f"{path}:{line_numbers[invalid.argmax()]}: {cause}.")

    frame, positions, distance_mm = values[:, 0], values[:, 1:3], values[:, 3]
    reject_first_row(~np.isfinite(frame), "frame is not a number. Number it, or remove the row")
    is_integer = (abs(positions) < 2**31) & (positions == positions.round())
    reject_first_row(
        ~(is_integer[:, 0] & is_integer[:, 1]),
        "row and col must be whole numbers. Correct or remove the row",
    )
    low = positions.min(axis=0).astype(int).tolist()
    high = positions.max(axis=0).astype(int).tolist()
    shape, origin = grid or ((high[0] - low[0] + 1, high[1] - low[1] + 1), (low[0], low[1]))
    if shape[0] * shape[1] > MAX_NODES or max(shape) > MAX_SIDE:
        raise HallservoError(
            f"{path}: row and col span {shape[0]:,} × {shape[1]:,} nodes, over the limit of "
            f"{MAX_NODES:,} in total or {MAX_SIDE:,} a side. Number them consecutively."
        )
    offsets = (positions - origin).astype(np.int64)
    reject_first_row(
        np.logical_or(*((offsets < 0) | (offsets >= shape)).T),
        f"this node is outside the {shape[0]} × {shape[1]} grid that was learned, which starts at "
        f"row {origin[0]}, col {origin[1]}. Learn this array first",
    )
    node_indices = offsets[:, 0] * shape[1] + offsets[:, 1]

    order = np.argsort(frame, kind="stable")
    frame_ranks = np.concatenate([[0], np.cumsum(np.diff(frame[order]) != 0)])
    keys = frame_ranks * MAX_NODES + node_indices[order]
    key_order = np.argsort(keys, kind="stable")
    repeated = np.zeros(len(node_indices), dtype=bool)
    repeated[order[key_order[1:]]] = np.diff(keys[key_order]) == 0
    reject_first_row(
        repeated, "this frame, row and col are a duplicate. Give each scan its own frame number"
    )
    return RangingLog(
        shape=shape,
        origin=origin,
        node_indices=node_indices,
        distance_mm=np.where(mask_missing_readings(distance_mm, 0)[1], distance_mm, np.nan),
        row_order=order,
        frame_starts=np.searchsorted(frame_ranks, np.arange(frame_ranks[-1] + 2)),
        table=table,
        columns=columns,
        values=values,
        true_mm=values[:, 4] if truth_columns else None,
    )


def _is_header(names: list[str]) -> bool:
    has_indices = all(any(map(pattern.fullmatch, names)) for pattern in _INDEX_PATTERNS.values())
    return has_indices and any(name.startswith("distance") for name in names)


def _find_input_columns(table: TableReader) -> list[Column]:
    columns = [Column(index, name) for index, name in enumerate(table.layout.column_names)]
    index_columns = [
        table.select_column(
            [column for column in columns if column.name == name]
            or [column for column in columns if pattern.fullmatch(column.name)],
            name,
        )
        for name, pattern in _INDEX_PATTERNS.items()
    ]
    distances = table.find_columns("distance", TO_MILLIMETRES)
    distances = [column for column in distances if column.unit == "mm"] or distances
    return [*index_columns, table.select_column(distances, "distance_mm")]
