"""Prints the nodes of a log that a corrector reports as unhealthy."""

from collections.abc import Sequence

from models.ranging.log_processing import find_unhealthy_nodes
from models.ranging.methods import RangeCorrector
from models.ranging.reading_log import ReadingLog
from tools.output import print_note

_MAX_LISTED_NODES = 8


def format_positions(positions: Sequence[tuple[int, int]]) -> str:
    listed = ", ".join(f"({row}, {column})" for row, column in positions[:_MAX_LISTED_NODES])
    omitted_count = len(positions) - _MAX_LISTED_NODES
    return f"{listed} and {omitted_count:,} more" if omitted_count > 0 else listed


def print_unhealthy_nodes(log: ReadingLog, corrector: RangeCorrector) -> None:
    for health, positions in find_unhealthy_nodes(log, corrector).items():
        listed = format_positions(positions)
        print_note(f"{health.name.capitalize()} nodes, as (row, col): {listed}.")
