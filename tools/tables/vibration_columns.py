"""Identifies the time column, the sample counter and the channels in a logger's table."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from tools.tables.cells import (
    CLOCK_PATTERN,
    infer_decimal_mark,
    is_number,
    parse_number,
    remove_unit,
)
from tools.tables.reader import Column, TableReader, open_table
from tools.tables.units import TO_SECONDS, normalise_column_name, parse_unit, parse_unit_suffix
from tools.tables.vibration_text import TextRecording

_TIME_PATTERN = re.compile(
    r"(^|_)(t|time|timestamp|datetime|elapsed|secs?|seconds|zeit|x_value)(_|$)|^time([mun]?s|stamp)$"
)
_COUNTER_PATTERN = re.compile(
    r"(i|n|no|nr|id|idx|index|row|sample|unnamed0)(_?(no|nr|number|index))?"
)
_ACCELERATION_PATTERN = re.compile(r"acc|vib(ration)?$|(^|_)a_?[xyz](_|$)|_m?g$|_m_s2$")
_DIRECTION_PATTERN = re.compile(r"[xyz](_axis)?(_[a-z]+)?")
_EXCLUDED_PATTERN = re.compile(
    r"comment|note|label|temp|date|speed|velo|posi|gyr|excit|abs|total|magn"
)


def open_text_recording(path: Path, requested_columns: Sequence[str]) -> TextRecording:
    """`requested_columns` names the channels. If it is empty, they are selected by heading."""
    table = open_table(path, None, "a WAV file, or a table saved as CSV or .xlsx")
    names = table.layout.column_names
    columns = {}
    for index, name in enumerate(names):
        unique_name = name if name and name not in names[:index] else f"column{index + 1}"
        columns[unique_name] = Column(index, unique_name, parse_unit_suffix(name))
    cells = {
        name: [remove_unit(row[column.index], column.unit) for row in table.layout.sample_rows]
        for name, column in columns.items()
    }
    counts = {name: sum(map(is_number, texts)) for name, texts in cells.items()}
    # An oscilloscope writes a few settings in unnamed columns to the left of its samples.
    dense_indices = [columns[name].index for name in cells if 2 * counts[name] >= len(cells[name])]
    numeric_names = [
        name
        for name, column in columns.items()
        if counts[name] and (names[column.index] or column.index >= min(dense_indices, default=0))
    ]
    steps = {name: step for name in numeric_names if (step := _compute_step(cells[name]))}
    time_column = _find_time_column(table, columns, cells, numeric_names, steps)
    counters = [n for n in steps if _COUNTER_PATTERN.fullmatch(n) or columns[n].index == 0]
    time_name = time_column.name if time_column else None
    candidates = [name for name in numeric_names if name != time_name and name not in counters]
    # The channels are selected from the first rows, in which one of them may be empty.
    empty_names = [
        name
        for name, column in columns.items()
        if not counts[name]
        and name != time_name
        and (names[column.index] or column.index >= min(dense_indices, default=0))
        # A trailing separator adds an unnamed last column.
        and (names[column.index] or column.index < len(names) - 1 or not any(names))
    ]
    empty_columns = [
        columns[name]
        for name in empty_names
        if requested_columns or name in _select_channels([*candidates, name])
    ]
    late_names = _find_columns_with_numbers(table, empty_columns)
    numeric_names += late_names
    candidates += late_names
    channels = [
        _match_requested_name(normalise_column_name(text), numeric_names)
        for text in requested_columns
    ] or _select_channels(candidates)
    if not channels or not set(channels) <= set(numeric_names):
        raise HallservoError(
            f"{path}: the channels were not found among its numeric columns "
            f"({', '.join(numeric_names)[:200]}). Name them with --column."
        )
    counter = next(
        (columns[name] for name in counters if steps[name] == 1 and name != time_name), None
    )
    return TextRecording(
        table,
        [columns[name] for name in channels],
        time_column,
        counter,
    )


def _find_columns_with_numbers(table: TableReader, columns: list[Column]) -> list[str]:
    """Return the names of those `columns` that have a number in any row."""
    names: set[str] = set()
    for rows in table.read_text_rows() if columns else ():
        for column in columns:
            texts = {row[column.index].strip() for row in rows}
            if any(is_number(remove_unit(text, column.unit)) for text in texts):
                names.add(column.name)
    return sorted(names)


def _is_named_signal(name: str) -> bool:
    patterns = (_ACCELERATION_PATTERN.search, _DIRECTION_PATTERN.fullmatch, _TIME_PATTERN.search)
    return any(matches(name) for matches in patterns)


def _match_requested_name(requested: str, names: list[str]) -> str:
    """Return the column name for `requested`, which may omit the unit."""
    matches = [name for name in names if name.startswith(f"{requested}_")]
    matches = [name for name in matches if parse_unit(name.removeprefix(requested))]
    return matches[0] if len(matches) == 1 and requested not in names else requested


def _compute_step(cells: list[str]) -> float | None:
    """Return the typical step of an increasing column, such as time or a counter, or None."""
    mark = infer_decimal_mark(cells) or ("," if "," in "".join(cells) else ".")
    try:
        steps = np.diff([parse_number(cell, mark) for cell in cells if cell])
    except ValueError:
        return None
    # A counter may wrap around, and a wrong time must not turn its column into a channel.
    if len(steps) < 2 or np.mean(steps < 0) > 0.01 or np.count_nonzero(steps > 0) < 2:
        return None
    return float(np.median(steps) or steps[steps >= 0].mean())


def _find_time_column(
    table: TableReader,
    columns: dict[str, Column],
    cells: dict[str, list[str]],
    numeric_names: list[str],
    steps: dict[str, float],
) -> Column | None:
    named = [
        name
        for name in numeric_names
        if _TIME_PATTERN.search(name) or (parse_unit(name) in TO_SECONDS and name in steps)
    ]
    # A heading such as `T (°C)` is no time.
    named = [name for name in named if columns[name].unit in (None, *TO_SECONDS)]
    for name in sorted(named, key=lambda name: name not in steps):
        unit = columns[name].unit or parse_unit(name.removeprefix("time"))
        if unit in TO_SECONDS:
            return table.get_column(columns[name].index, unit, TO_SECONDS)
        return columns[name]
    for name, texts in cells.items():
        timestamp_count = sum(bool(CLOCK_PATTERN.search(text)) for text in texts)
        if 2 * timestamp_count > len(texts) and len(set(texts)) > 1:
            return Column(columns[name].index, name, "s", is_timestamp=True)
    # If no heading matches, a column that increases in steps below 0.1 is the time in seconds.
    unnamed = [name for name in numeric_names[:2] if not _is_named_signal(name)]
    return next((columns[name] for name in unnamed if steps.get(name, 1) < 0.1), None)


def _select_channels(names: list[str]) -> list[str]:
    plausible = [name for name in names if not _EXCLUDED_PATTERN.search(name)]
    for matches in (_ACCELERATION_PATTERN.search, _DIRECTION_PATTERN.fullmatch, str):
        if matching := list(filter(matches, plausible)):
            # The file's column order is arbitrary, so sort x, y and z by name.
            has_directions = all(
                re.search(r"(^|_|a|acc|accel)[xyz](_|$)", name) for name in matching
            )
            return sorted(matching) if has_directions else matching
    return []
