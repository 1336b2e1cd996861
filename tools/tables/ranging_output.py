"""Prints a ranging log with its corrected distances, as CSV."""

import csv
import io
import math
import re
import sys
from collections.abc import Iterator

from models.arrays import FloatArray
from tools.tables.ranging_log import INPUT_COLUMNS, RangingLog

_OUTPUT_COLUMNS = ("corrected_mm", "valid")
_PLAIN_NUMBERS = re.compile(r"(?:[\d.\n]++|nan|NaN|-(?=\d))*+")
_FORMULA = re.compile(r"[=@]|[+-](?![\d.,]*([eE][+-]?\d+)?$)")


def _escape_formula(cell: str) -> str:
    """Prefix a cell that a spreadsheet would evaluate as a formula with an apostrophe."""
    return f"'{cell}" if _FORMULA.match(cell) else cell


def _iter_corrected_rows(
    log: RangingLog, corrected_mm: FloatArray
) -> Iterator[list[tuple[str, ...]]]:
    table, row_count = log.table, 0
    retained_indices = [
        index for index, name in enumerate(table.layout.column_names) if name not in _OUTPUT_COLUMNS
    ]
    required_indices = {column.index: number for number, column in enumerate(log.columns)}
    converted_indices = {column.index for column in log.columns if column.scale != 1}
    headings = [
        INPUT_COLUMNS[required_indices[index]]
        if index in required_indices
        else _escape_formula(table.layout.headings[index])
        for index in retained_indices
    ]
    yield [(*headings, *_OUTPUT_COLUMNS)]
    for text_rows in table.read_text_rows():
        rows = slice(row_count, row_count + len(text_rows))
        row_count += len(text_rows)
        distances_mm = corrected_mm[rows].tolist()
        input_columns, columns = list(zip(*text_rows, strict=True)), []
        for index in retained_indices:
            cells = input_columns[index]
            if index not in required_indices:
                columns.append(list(map(_escape_formula, cells)))
            elif (
                table.decimal_mark != ","
                and index not in converted_indices
                and _PLAIN_NUMBERS.fullmatch("\n".join(cells))
            ):
                columns.append(list(cells))
            else:
                values = log.values[rows, required_indices[index]].tolist()
                columns.append(["" if math.isnan(value) else f"{value:.15g}" for value in values])
        columns.append([f"{value:.4f}" for value in distances_mm])
        columns.append(["0" if math.isnan(value) else "1" for value in distances_mm])
        # Not strict: a log that is still being written has more rows than were corrected.
        yield list(zip(*columns, strict=False))


def print_corrected_log(log: RangingLog, corrected_mm: FloatArray) -> None:
    """Print the log's rows as CSV, with corrected_mm and valid. NaN marks an invalid reading."""
    for rows in _iter_corrected_rows(log, corrected_mm):
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows)
        sys.stdout.write(text.getvalue())
