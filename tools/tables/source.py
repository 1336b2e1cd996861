"""Opens a text file or a workbook as blocks of text."""

import csv
import io
import itertools
import warnings
import zipfile
from collections.abc import Callable, Generator
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

from controller.errors import HallservoError
from controller.storage.text_encoding import detect_encoding

MAX_LINE_CHARS = 65_536
WORKBOOK_SUFFIXES = {".xlsx", ".xlsm"}
_DETECTION_BYTES = 1 << 14
_BLOCK_CHARS = 1 << 18
_BLOCK_SHEET_ROWS = 1024
# openpyxl streams the sheets, but loads every other part of a workbook into memory.
_MAX_WORKBOOK_PART_BYTES = 64 << 20


@dataclass(frozen=True, slots=True)
class TextSource:
    iter_blocks: Callable[[], Generator[str]]
    """Yields the text from its start, in blocks of whole lines."""
    sheet_name: str | None = None
    """Set for a sheet of a workbook, whose cells are separated by tabs."""


def open_sources(path: Path) -> list[TextSource]:
    """Return the file's text, or each visible sheet of a workbook, the active one first."""
    if path.exists() and not path.is_file():
        raise HallservoError(f"{path} is a directory or a pipe. Give the path of a regular file.")
    with path.open("rb") as file:
        head = file.read(_DETECTION_BYTES)
    if not head.startswith(b"PK\x03\x04"):
        encoding = detect_encoding(head)
        if encoding is None:
            raise HallservoError(f"{path} is not a text table. Save it as CSV or as .xlsx.")
        return [TextSource(partial(_iter_text_blocks, path, encoding))]
    with _open_workbook(path) as workbook:
        sheets = [sheet for sheet in workbook.worksheets if sheet.sheet_state == "visible"]
        sheets.sort(key=lambda sheet: sheet is not workbook.active)
        return [TextSource(partial(_iter_sheet_blocks, path, s.title), s.title) for s in sheets]


def _iter_text_blocks(path: Path, encoding: str) -> Generator[str]:
    with path.open(encoding=encoding, errors="replace") as file:
        while text := file.read(_BLOCK_CHARS):
            text += file.readline(MAX_LINE_CHARS + 1)
            # A quoted cell may contain line breaks, and must stay in one block.
            if '"' in text and text.count('"') % 2:
                remaining_chars = MAX_LINE_CHARS
                while remaining_chars > 0 and (line := file.readline(MAX_LINE_CHARS + 1)):
                    text += line
                    remaining_chars = 0 if line.count('"') % 2 else remaining_chars - len(line)
            yield text


@contextmanager
def _open_workbook(path: Path) -> Generator[Any]:
    import openpyxl

    try:
        with path.open("rb") as file:
            for part in zipfile.ZipFile(file).infolist():
                if part.file_size > _MAX_WORKBOOK_PART_BYTES and "sheets/" not in part.filename:
                    raise ValueError(f"{part.filename} exceeds {_MAX_WORKBOOK_PART_BYTES:,} bytes")
            # The warnings concern styles and extensions, which are not read.
            with warnings.catch_warnings(action="ignore"):
                workbook = openpyxl.load_workbook(file, read_only=True, data_only=True)
            with closing(workbook):
                yield workbook
    except Exception as error:  # openpyxl has no exception class for a damaged file.
        raise HallservoError(
            f"{path} cannot be read as a workbook: {error}. Save it again as .xlsx or as CSV."
        ) from None


def _iter_sheet_blocks(path: Path, sheet_name: str) -> Generator[str]:
    with _open_workbook(path) as workbook:
        sheet = workbook[sheet_name]
        # Some writers store wrong dimensions, which would cut off rows.
        sheet.reset_dimensions()
        rows = ([_format_cell(cell) for cell in row] for row in sheet.iter_rows())
        column_count = 0
        while batch := list(itertools.islice(rows, _BLOCK_SHEET_ROWS)):
            column_count = max(column_count, *map(len, batch))
            text = io.StringIO()
            writer = csv.writer(text, delimiter="\t", lineterminator="\n")
            writer.writerows(row + [""] * (column_count - len(row)) for row in batch)
            yield text.getvalue()


def _format_cell(cell: Any) -> str:
    if isinstance(cell.value, int | float) and cell.number_format.endswith("0%"):
        return f"{100 * cell.value:.15g}%"
    return "" if cell.value is None else " ".join(str(cell.value).split())


def split_lines(text: str, path: Path, first_line_number: int) -> list[str]:
    """Return the lines of a block. `first_line_number` is for the error message."""
    lines = text.split("\n")
    if not lines[-1]:
        lines.pop()
    # Only a window with no line break can be part of an overlong line.
    window_chars = MAX_LINE_CHARS // 2
    if any(text.find("\n", i, i + window_chars) < 0 for i in range(0, len(text), window_chars)):
        for line_number, line in enumerate(lines, first_line_number):
            if len(line) > MAX_LINE_CHARS:
                raise HallservoError(
                    f"{path}:{line_number}: the line exceeds {MAX_LINE_CHARS:,} characters. "
                    "Check that the file is a text table."
                )
    return lines
