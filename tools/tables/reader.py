"""Reads numeric columns from any table, in bounded memory. docs/tables.md has the rules."""

import csv
import itertools
import re
from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import numpy as np

from controller.errors import HallservoError
from models.arrays import FloatArray, IntArray
from tools.output import print_note
from tools.tables import cells
from tools.tables.layout import (
    MAX_TITLE_LINES,
    SEPARATORS,
    HeaderPredicate,
    TableLayout,
    find_layout,
    is_filler,
    split_line,
)
from tools.tables.source import TextSource, open_sources, split_lines
from tools.tables.units import UnitConversions, parse_unit

_PROBE_LINES = MAX_TITLE_LINES + 100
_SUMMARY_PATTERN = re.compile(r"(total|sum|average|mean)\b", re.IGNORECASE)
_FILLER_LINE_PATTERN = re.compile(r'\n(?=[ \t,;|"]*[\n#])')


@dataclass(frozen=True, slots=True)
class Column:
    index: int
    name: str
    unit: str | None = None
    """The unit in the file. Its values are multiplied by `scale`, and `offset` is added."""
    scale: float = 1.0
    offset: float = 0.0
    is_timestamp: bool = False
    """The cells are dates or times of day, which are read as seconds since midnight."""


class TableChunk(NamedTuple):
    line_numbers: IntArray
    values: FloatArray
    """The requested columns, converted. An empty cell is NaN."""


class TextRows(NamedTuple):
    line_numbers: list[int]
    rows: list[list[str]]


class TableReader:
    def __init__(self, path: Path, source: TextSource, layout: TableLayout) -> None:
        self.path, self.layout, self._source = path, layout, source
        self.header_location = f"{path}:{layout.header_line_number}"
        self.decimal_mark: str | None = None
        self._footer_line_number: int | None = None
        self._column_count = len(layout.headings)
        # A row may omit trailing cells, but only of columns that hold no numbers.
        self._min_cell_count = 1 + max(
            (
                index
                for row in layout.sample_rows
                for index, cell in enumerate(row)
                if cells.NUMBER_PATTERN.fullmatch(cell)
            ),
            default=0,
        )
        # Concatenated files repeat their titles and their header.
        self._repeatable_rows = {
            tuple(row)
            for row in (split_line(line, layout.separator) for line in layout.preamble)
            if not all(map(cells.NUMBER_PATTERN.fullmatch, filter(None, row)))
        }

    def get_column(self, index: int, unit: str | None, conversions: UnitConversions) -> Column:
        """Return the column at `index`, which is converted from `unit` when it is read."""
        name = self.layout.column_names[index]
        if unit is None or unit not in conversions:
            raise HallservoError(
                f"{self.header_location}: the unit of {name} is not known. End its heading with "
                f"one of {', '.join(conversions)}, as in _{next(iter(conversions))}."
            )
        return Column(index, name, unit, *conversions[unit])

    def select_column(self, columns: Sequence[Column], quantity: str) -> Column:
        """Return the only one of `columns`, which are the candidates for `quantity`."""
        if len(columns) != 1:
            headings = ", ".join(self.layout.headings[column.index] for column in columns)
            raise HallservoError(
                f"{self.header_location}: {len(columns)} columns could be {quantity} ({headings}). "
                "Rename or remove all but one."
                if columns
                else f"{self.header_location}: no column is named {quantity}. Add that heading."
            )
        return columns[0]

    def find_columns(
        self, stem_pattern: str, conversions: UnitConversions, default_unit: str | None = None
    ) -> list[Column]:
        """Return the columns whose names are `stem_pattern` followed by a unit of `conversions`.

        A name with no unit has `default_unit`. If only other units occur, that is an error.
        """
        matches = {
            index: match["unit"] or default_unit or ""
            for index, name in enumerate(self.layout.column_names)
            if (match := re.fullmatch(rf"(?:{stem_pattern})_?(?P<unit>.*)", name))
        }
        known = [index for index, text in matches.items() if parse_unit(text) in conversions]
        return [
            self.get_column(index, parse_unit(matches[index]), conversions)
            for index in known or matches
        ]

    def exceeds_row_count(self, max_row_count: int) -> bool:
        """Count lines without parsing them. A sheet cannot be counted faster than it is read."""
        if self._source.sheet_name or self.path.stat().st_size <= 2 * max_row_count:
            return False
        row_count = -len(self.layout.preamble)
        for text in self._source.iter_blocks():
            row_count += text.count("\n") - len(_FILLER_LINE_PATTERN.findall(text))
            if row_count > max_row_count:
                return True
        return False

    def read_all(self, columns: Sequence[Column], max_row_count: int, remedy: str) -> TableChunk:
        """Return every row. `remedy` ends the message for more than `max_row_count` rows."""
        error = HallservoError(f"{self.path} has over {max_row_count:,} rows. {remedy}")
        if self.exceeds_row_count(max_row_count):
            raise error
        chunks = [TableChunk(np.empty(0, np.int64), np.empty((0, len(columns))))]
        row_count = 0
        for chunk in self.read_chunks(columns):
            chunks.append(chunk)
            if (row_count := row_count + len(chunk.values)) > max_row_count:
                raise error
        return TableChunk(
            np.concatenate([chunk.line_numbers for chunk in chunks]),
            np.concatenate([chunk.values for chunk in chunks]),
        )

    def read_chunks(self, columns: Sequence[Column]) -> Iterator[TableChunk]:
        """Yield the values of `columns`, in nonempty chunks of bounded size."""
        min_cell_count = max(self._min_cell_count, *(column.index + 1 for column in columns))
        for first_line_number, text, lines in self._iter_line_blocks():
            values = self._parse_plain_lines(text, lines, columns, min_cell_count)
            line_numbers = np.arange(first_line_number, first_line_number + len(lines))
            if values is None:
                text_rows = self._split_rows(lines, first_line_number, min_cell_count)
                if not text_rows.rows:
                    continue
                line_numbers = np.array(text_rows.line_numbers)
                values = self._parse_cells(text_rows, columns)
            for index, column in enumerate(columns):
                if (column.scale, column.offset) != (1, 0):
                    with np.errstate(over="ignore"):
                        values[:, index] = values[:, index] * column.scale + column.offset
            yield TableChunk(line_numbers, values)

    def read_text_rows(self) -> Iterator[list[list[str]]]:
        """Yield the original cells of the rows that `read_chunks` yields."""
        for first_line_number, _, lines in self._iter_line_blocks():
            if rows := self._split_rows(lines, first_line_number, self._min_cell_count).rows:
                yield rows

    def _iter_line_blocks(self) -> Iterator[tuple[int, str, list[str]]]:
        """Yield the first line number, the text and the lines of each block below the preamble."""
        self._footer_line_number, line_count = None, 0
        for text in self._source.iter_blocks():
            lines = split_lines(text, self.path, line_count + 1)
            skip_count = max(len(self.layout.preamble) - line_count, 0)
            if skip_count < len(lines):
                data_lines = lines[skip_count:] if skip_count else lines
                data_text = "\n".join(data_lines) if skip_count else text
                yield line_count + skip_count + 1, data_text, data_lines
            line_count += len(lines)

    def _parse_plain_lines(
        self, text: str, lines: list[str], columns: Sequence[Column], min_cell_count: int
    ) -> FloatArray | None:
        """Parse `lines` with numpy, or return None if they need `_split_rows`, which is slower."""
        separator = self.layout.separator
        if self._footer_line_number or '"' in text or "#" in text or not lines[0].strip():
            return None
        if _SUMMARY_PATTERN.match(lines[-1]):
            return None
        has_commas = separator != "," and "," in text
        if has_commas or "." in text:
            mark = self.decimal_mark or ("." if separator == "," else None)
            if mark != ("," if has_commas else ".") or (has_commas and "." in text):
                return None
        indices = [column.index for column in columns]
        # numpy checks the number of cells only when it reads every column.
        reads_all = len(set(indices)) == self._column_count
        if not reads_all and not self._has_valid_cell_counts(lines, min_cell_count):
            return None
        file_indices = list(range(self._column_count)) if reads_all else sorted(set(indices))
        timestamp_indices = {column.index for column in columns if column.is_timestamp}
        try:
            records = np.loadtxt(
                text.replace(",", ".").split("\n") if has_commas else lines,
                dtype=[(str(i), "O" if i in timestamp_indices else "f8") for i in file_indices],
                delimiter=None if separator == " " else separator,
                usecols=None if reads_all else file_indices,
                comments=None,
                ndmin=1,
            )
            arrays = [
                cells.parse_times_of_day_s(records[str(i)].tolist())
                if i in timestamp_indices
                else records[str(i)]
                for i in indices
            ]
        except ValueError:
            return None
        # numpy skips empty lines, which would shift the line numbers.
        return np.array(arrays).T if len(records) == len(lines) else None

    def _has_valid_cell_counts(self, lines: list[str], min_cell_count: int) -> bool:
        if self.layout.separator == " ":
            counts = set(map(len, map(str.split, lines)))
        else:
            separator_counts = map(str.count, lines, itertools.repeat(self.layout.separator))
            counts = {count + 1 for count in set(separator_counts)}
        return min_cell_count <= min(counts) and max(counts) <= self._column_count

    def _split_rows(
        self, lines: list[str], first_line_number: int, min_cell_count: int
    ) -> TextRows:
        separator, result = self.layout.separator, TextRows([], [])
        # Most lines start with a digit, and need no further check.
        cleaned_lines = (
            line if line[:1].isdigit() else "" if self._is_skipped(line) else line for line in lines
        )
        reader = csv.reader(
            (f"{line.strip() if separator == ' ' else line}\n" for line in cleaned_lines),
            delimiter=separator,
            skipinitialspace=True,
        )
        next_line_number = first_line_number
        try:
            for row in reader:
                line_number = next_line_number
                next_line_number = first_line_number + reader.line_num
                if next_line_number > line_number + 1:
                    self._check_multiline_row(row, line_number)
                if not row or self._check_footer(row, line_number):
                    continue
                if len(row) != self._column_count:
                    row = self._resize_row(row, line_number, min_cell_count)
                result.line_numbers.append(line_number)
                result.rows.append(row)
        except csv.Error as error:
            raise HallservoError(
                f"{self.path}:{next_line_number}: {error}. Check this row for an unclosed quote."
            ) from None
        return result

    def _is_skipped(self, line: str) -> bool:
        if line[:1] == "-" and line[1:2].isdigit():
            return False
        line = line.lstrip("\ufeff")
        if is_filler(line):
            # A lone quote closes a cell of several lines.
            return bool(cells.COMMENT_PATTERN.match(line)) or line.count('"') % 2 == 0
        return tuple(split_line(line, self.layout.separator)) in self._repeatable_rows

    def _check_multiline_row(self, row: list[str], line_number: int) -> None:
        """Reject a quoted cell that contains whole data rows."""
        for line in (line for cell in row for line in cell.split("\n")[1:]):
            inner_cells = split_line(line, self.layout.separator)
            number_count = sum(bool(cells.NUMBER_PATTERN.fullmatch(cell)) for cell in inner_cells)
            if number_count and len(inner_cells) >= self._min_cell_count <= 2 * number_count:
                raise HallservoError(
                    f"{self.path}:{line_number}: this row has an unclosed quote, whose cell "
                    "contains the rows below it. Close or remove the quote."
                )

    def _check_footer(self, row: list[str], line_number: int) -> bool:
        """Return whether `row` is text or a total, which only the end of a table may have."""
        if row[0][:1].isalpha() and self._min_cell_count > 1:
            texts = [cell for cell in row[1:] if cell.strip()]
            is_sentence = self.layout.separator in ", " and len(row) != self._column_count
            has_numbers = any(map(cells.is_number, row))
            if _SUMMARY_PATTERN.fullmatch(row[0]) or (
                not has_numbers and (not texts or is_sentence)
            ):
                self._footer_line_number = self._footer_line_number or line_number
                return True
        if self._footer_line_number:
            raise HallservoError(
                f"{self.path}:{self._footer_line_number}: this row is text, between rows of "
                "numbers. Remove it, or start it with #."
            )
        return False

    def _resize_row(self, row: list[str], line_number: int, min_cell_count: int) -> list[str]:
        extra_cells = [cell.strip() for cell in row[self._column_count :] if cell.strip()]
        # A comma or a space inside a cell shifts the others, so only there is extra text an error.
        if self.layout.separator not in ", ":
            extra_cells = list(filter(cells.NUMBER_PATTERN.fullmatch, extra_cells))
        if len(row) < min_cell_count or extra_cells:
            raise HallservoError(
                f"{self.path}:{line_number}: this row has {len(row)} cells and the header has "
                f"{self._column_count}. Complete or remove the row. With decimal commas, separate "
                "cells by semicolons."
            )
        return (row + [""] * self._column_count)[: self._column_count]

    def _parse_cells(self, text_rows: TextRows, columns: Sequence[Column]) -> FloatArray:
        line_numbers, rows = text_rows
        texts_by_column = {
            column: [cells.remove_unit(row[column.index], column.unit) for row in rows]
            for column in columns
        }
        numeric = {c: texts for c, texts in texts_by_column.items() if not c.is_timestamp}
        self.decimal_mark = (
            self.decimal_mark
            or cells.infer_decimal_mark(itertools.chain(*numeric.values()))
            or self._assume_decimal_mark(numeric, line_numbers)
        )
        values = np.empty((len(rows), len(columns)))
        for index, column in enumerate(columns):
            values[:, index] = self._parse_column(column, texts_by_column[column], line_numbers)
        return values

    def _parse_column(
        self, column: Column, texts: list[str], line_numbers: list[int]
    ) -> FloatArray:
        mark, joined = self.decimal_mark or ".", "\n".join(texts)
        if not (column.is_timestamp or "_" in joined or ("," if mark == "." else ".") in joined):
            try:
                return np.array([text.replace(",", ".") or "nan" for text in texts], np.float64)
            except ValueError:
                pass  # A cell needs normalising, or is invalid.
        values = np.empty(len(texts))
        for index, text in enumerate(texts):
            try:
                if column.is_timestamp:
                    values[index] = cells.parse_time_of_day_s(text)
                else:
                    values[index] = cells.parse_number(text, mark)
            except ValueError as error:
                raise HallservoError(
                    f"{self.path}:{line_numbers[index]}: {column.name} is {text[:40]!r}, {error}."
                ) from None
        return values

    def _assume_decimal_mark(
        self, texts_by_column: dict[Column, list[str]], line_numbers: list[int]
    ) -> str | None:
        """Return the decimal mark where every number with a mark is like 1,234 or 1.234."""
        separator, mark = self.layout.separator, None
        for column, texts in texts_by_column.items():
            matches = enumerate(map(cells.AMBIGUOUS_NUMBER_PATTERN.fullmatch, texts))
            index, match = next(((i, match) for i, match in matches if match), (0, None))
            if match is None:
                continue
            if match[1] == "." and (separator == "," or self._source.sheet_name):
                return "."
            # 998 beside 1.002, or a fraction of a count, suggests digit grouping.
            may_be_grouped = column.unit == "counts" or any(
                re.fullmatch(r"[+-]?\d{3}", text) for text in texts
            )
            if may_be_grouped or (match[1] == "," and separator != ";"):
                raise HallservoError(
                    f"{self.path}:{line_numbers[index]}: {column.name} is {match[0]!r}, which has "
                    "an ambiguous decimal mark. Save the file without digit grouping, and with "
                    "more or fewer than three decimals."
                )
            mark = mark or match[1]
        return mark


def open_table(path: Path, is_header: HeaderPredicate | None, expected: str) -> TableReader:
    """Open the table whose normalised headings satisfy `is_header`.

    With `is_header` None, any table of numbers is accepted, with or without a header. `expected`
    describes the table, for the error message.
    """
    tables = []
    for source in open_sources(path):
        lines: list[str] = []
        with closing(source.iter_blocks()) as blocks:
            while len(lines) < _PROBE_LINES and (text := next(blocks, "")):
                lines += split_lines(text, path, len(lines) + 1)
        separators = "\t" if source.sheet_name else SEPARATORS
        if layout := find_layout(path, lines[:_PROBE_LINES], separators, is_header):
            tables.append((source, layout))
    if not tables:
        raise HallservoError(
            f"{path}: no header in the first {MAX_TITLE_LINES} lines names {expected}. "
            "Add that header."
            if is_header
            else f"{path}: no rows of numbers were found. Give {expected}."
        )
    # A sheet of notes may have a few numbers too.
    source, layout = max(tables, key=lambda table: min(len(table[1].sample_rows), 50))
    if len(tables) > 1:
        print_note(f"{path} has {len(tables)} sheets with a table. Reading {source.sheet_name!r}.")
    return TableReader(path, source, layout)
