"""Finds the separator, the header, the units row and the first data row in a table's first lines.

A table with required columns is located by their names, and any other by its rows of numbers.
"""

import csv
import re
from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from controller.errors import HallservoError
from tools.tables.cells import CLOCK_PATTERN, COMMENT_PATTERN, is_number
from tools.tables.units import normalise_column_name, parse_unit, parse_unit_suffix

MAX_TITLE_LINES = 200
SEPARATORS = "\t;|, "
_RULE_PATTERN = re.compile(r"[\s,;|:+]*[-=_*]{3}[-=_*\s,;|:+]*|```\w*")
_NO_UNIT_PATTERN = re.compile(r"|no|nr|index|idx|text|unitless|none|n_a|1")

HeaderPredicate = Callable[[list[str]], bool]


@dataclass(frozen=True, slots=True)
class TableLayout:
    separator: str
    headings: list[str]
    column_names: list[str]
    """The normalised headings, each followed by its unit from the units row."""
    header_line_number: int
    preamble: list[str]
    """The lines above the first data row."""
    sample_rows: list[list[str]]
    """The first data rows, padded to the number of headings."""


class _Header(NamedTuple):
    separator: str
    headings: list[str]
    line_index: int
    """-1 if the table has no header."""
    data_index: int


def split_line(line: str, separator: str) -> list[str]:
    text = line.strip() if separator == " " else line
    cells = next(csv.reader([text], delimiter=separator, skipinitialspace=True), [])
    return [cell.strip() for cell in cells]


def is_filler(line: str) -> bool:
    """Return whether `line` is empty, a comment, a horizontal rule or a code fence."""
    if not line.strip(SEPARATORS + '"\u00a0\ufeff\x1a\0'):
        return True
    return bool(COMMENT_PATTERN.match(line) or _RULE_PATTERN.fullmatch(line))


def find_layout(
    path: Path, lines: list[str], separators: str, is_header: HeaderPredicate | None
) -> TableLayout | None:
    """Return the layout of the table in `lines`, or None if they contain none."""
    if is_header:
        header = _find_header_by_names(lines, separators, is_header)
    else:
        header = _find_header_by_numbers(path, lines, separators)
    if header is None:
        return None
    separator, headings, line_index, data_index = header
    names = [normalise_column_name(heading) for heading in headings]
    units_index = _find_units_row(lines, line_index, separator) if line_index >= 0 else None
    if units_index is not None:
        units = _split_header_line(lines[units_index], separator)
        # Between spaces, an omitted unit leaves it unknown which columns the others belong to.
        if separator != " " or len(units) == len(names):
            _check_units(f"{path}:{units_index + 1}", names, units)
            names = _append_units(names, units)
        elif not all(parse_unit(unit) in map(parse_unit_suffix, names) for unit in units):
            raise HallservoError(
                f"{path}:{units_index + 1}: {len(units)} units cannot be assigned to {len(names)} "
                "columns. Write - for a column that has none."
            )
        data_index = max(data_index, units_index + 1)
    rows = [split_line(line, separator) for line in lines[data_index:] if not is_filler(line)]
    padded_rows = [(row + [""] * len(names))[: len(names)] for row in rows]
    header_line_number = line_index + 1 or data_index + 1
    return TableLayout(
        separator, headings, names, header_line_number, lines[:data_index], padded_rows
    )


def _split_header_line(line: str, separator: str) -> list[str]:
    line = re.sub(r"^ *(#+|//|%)(?: +|(?=\w))", "", line)
    if separator != " " or '"' in line:
        return split_line(line, separator)
    if _is_units_row(line.split()) and all(map(_is_unit_cell, line.split())):
        return line.split()
    # A number or a bracketed unit belongs to the word before it, as in `Hall 1 (mT)`.
    return re.split(r"\s+(?![\s(\[]|\d+(?:\s|$))", line.strip())


def _iter_header_splits(line: str, separator: str) -> Iterator[list[str]]:
    yield _split_header_line(line, separator)
    if separator == " ":
        # Aligned columns, whose headings contain single spaces.
        yield re.split(r"\s{2,}", line.strip("# "))


def _find_units_row(lines: list[str], header_index: int, separator: str) -> int | None:
    for index in range(header_index + 1, len(lines)):
        if _is_units_row(_split_header_line(lines[index], separator)):
            return index
        if not is_filler(lines[index]):
            break
    return None


def _is_unit_cell(cell: str) -> bool:
    is_placeholder = _NO_UNIT_PATTERN.fullmatch(normalise_column_name(cell))
    return bool(is_placeholder or parse_unit(cell)) or cell[0] in "(["


def _is_units_row(cells: list[str]) -> bool:
    texts = [cell for cell in cells if not _NO_UNIT_PATTERN.fullmatch(normalise_column_name(cell))]
    if not texts or any(map(_is_value, texts)):
        return False
    return 2 * sum(map(_is_unit_cell, texts)) >= len(texts)


def _check_units(location: str, names: list[str], units: list[str]) -> None:
    for name, text in zip(names, units, strict=False):
        heading_unit, unit = parse_unit_suffix(name), parse_unit(text)
        if heading_unit and unit and heading_unit != unit:
            raise HallservoError(
                f"{location}: the units row gives {name} the unit {text}, which contradicts its "
                "heading. Correct one of them."
            )


def _append_units(names: list[str], units: list[str]) -> list[str]:
    suffixes = [normalise_column_name(unit) for unit in units] + [""] * len(names)
    return [
        name
        if _NO_UNIT_PATTERN.fullmatch(suffix) or (parse_unit_suffix(name) and parse_unit(suffix))
        else f"{name}_{suffix}".lstrip("_")
        for name, suffix in zip(names, suffixes, strict=False)
    ]


def _find_header_by_names(
    lines: list[str], separators: str, is_header: HeaderPredicate
) -> _Header | None:
    header = None
    for index, line in enumerate(lines[:MAX_TITLE_LINES]):
        # A title may mention the columns, so the last match above the numbers is the header.
        if header and _starts_data(line, header.separator):
            break
        # Try the most frequent separator first, and the space last.
        matches = (
            _Header(separator, cells, index, index + 1)
            for separator in sorted(separators, key=lambda s: (s == " ", -line.count(s)))
            for cells in _iter_header_splits(line, separator)
            if is_header([normalise_column_name(cell) for cell in cells])
        )
        if not (header and is_filler(line) and not is_filler(lines[header.line_index])):
            header = next(matches, header)
    return header


def _starts_data(line: str, separator: str) -> bool:
    cells = [] if is_filler(line) else list(filter(None, split_line(line, separator)))
    return 2 * sum(map(_is_value, cells)) >= max(len(cells), 1)


def _is_value(cell: str) -> bool:
    is_timestamp = cell[:1].isdigit() and CLOCK_PATTERN.search(cell)
    return bool(is_timestamp or is_number(cell))


def _detect_separator(path: Path, lines: list[str], separators: str) -> str:
    data_lines = [line for line in lines if re.search(r"\d", line) and not is_filler(line)][-20:]
    unquoted = [re.sub(r'"[^"]*"', "0", line).strip(" ") for line in data_lines]

    def is_common(pattern: str) -> bool:
        return 2 * sum(bool(re.search(pattern, line)) for line in unquoted) > len(unquoted)

    # A single column is split at the first separator, which does not occur in it.
    separator = next((mark for mark in separators if is_common(re.escape(mark))), separators[0])
    if separator != ",":
        return separator
    if is_common(r"^[^.]*\d +[+-]?\d+,\d[^.]*$") and not is_common(r",[^ ]*,|, "):
        return " "
    if is_common(r"^[+-]?\d+,\d+([eE][+-]?\d+)?$") and not is_common(r"\."):
        titles = [line for line in lines if re.search(r"[a-df-z]", line, re.IGNORECASE)]
        if not titles:
            raise HallservoError(
                f"{path}:1: its commas may be decimal marks or may separate two columns. "
                "Add a header line."
            )
        return "," if "," in titles[-1] else ";"
    return separator


def _find_header_by_numbers(path: Path, lines: list[str], separators: str) -> _Header | None:
    separator = _detect_separator(path, lines, separators)
    rows = {i: split_line(line, separator) for i, line in enumerate(lines) if not is_filler(line)}
    # A row's shape is the indices of its values, and whether its first cell is empty.
    shapes = {
        index: (tuple(i for i, cell in enumerate(cells) if _is_value(cell)), not cells[0])
        for index, cells in rows.items()
    }
    last_shapes = [shape for shape in shapes.values() if shape[0]][-100:]
    if not last_shapes:
        return None
    data_shape = Counter(last_shapes).most_common(1)[0][0]
    value_indices = data_shape[0]
    data_indices = [index for index, shape in shapes.items() if shape == data_shape]
    column_count = max(len(rows[index]) for index in data_indices[:10])
    data_index = data_indices[0]
    # pandas numbers the columns that have no name.
    labels = list(filter(None, rows[data_index]))
    has_fractions = re.search(r"\d[.,]\d", " ".join(rows[data_indices[-1]]))
    if has_fractions and len(labels) > 1 and labels == list(map(str, range(len(labels)))):
        return _Header(separator, [""] * column_count, -1, data_index + 1)

    # Rows of another shape are data too: malformed, or with an oscilloscope's settings beside them.
    start_index = data_index
    for index in reversed([index for index in rows if index < data_index]):
        has_values = 2 * len(set(shapes[index][0]) & set(value_indices)) >= len(value_indices)
        is_wide = len(rows[index]) > value_indices[-1]
        if not (has_values and is_wide) and not is_number(rows[index][0]):
            break
        start_index = index
    if header := _select_header(lines[:start_index], separator, value_indices, column_count):
        return header
    # Decimal commas between commas split each number in two. A header that is too short shows it.
    title_index = max((index for index in rows if index < start_index), default=-1)
    headings = rows.get(title_index, [])
    is_split = separator == "," and "." not in lines[data_index]
    if is_split and len(headings) > 1 and all(headings) and not any(map(_is_value, headings)):
        return _Header(separator, headings, title_index, start_index)
    # With no header above it, a row such as `Sample rate,8000` is a title.
    while start_index < data_index and value_indices[0] not in shapes.get(start_index, ((),))[0]:
        start_index += 1
    return _Header(separator, [""] * column_count, -1, start_index)


def _select_header(
    lines: list[str], separator: str, value_indices: tuple[int, ...], column_count: int
) -> _Header | None:
    """Return the last of `lines` that has a heading for each column of values."""
    # An index column may have no heading.
    named_indices = [index for index in value_indices if index] or [0]
    headers = [
        _Header(separator, cells + [""] * (column_count - len(cells)), line_index, len(lines))
        for line_index, line in enumerate(lines)
        for cells in _iter_header_splits(line, separator)
        if named_indices[-1] < len(cells) <= column_count + (separator != " ") * len(cells)
        and all(re.search(r"\w", cells[i]) and not _is_value(cells[i]) for i in named_indices)
    ]
    # `x,y,z` over `g,g,g` is one header, and a comment below a header is none.
    named = [header for header in headers if not _is_units_row(header.headings)] or headers[:1]
    uncommented = [header for header in named if not is_filler(lines[header.line_index])]
    return (uncommented or named)[-1] if named else None
