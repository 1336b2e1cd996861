"""The table layouts that the `bench` commands share."""

from collections.abc import Iterable, Mapping, Sequence

from tools.benchmarks.targets import BenchmarkTarget
from tools.output import print_table

_MET_LABELS = {True: "yes", False: "NO", None: ""}


def print_targets(title: str, targets: Sequence[BenchmarkTarget]) -> None:
    """Print one row for each target, without the columns that are empty in every row."""
    columns: dict[str, list[object]] = {
        "Case": [target.case or None for target in targets],
        "Metric": [target.description for target in targets],
        "Paper's method": [target.baseline for target in targets],
        "Measured": [target.measured for target in targets],
        "Target": [target.format_limits() for target in targets],
        "Met": [_MET_LABELS[target.met] for target in targets],
    }
    columns = {
        name: cells for name, cells in columns.items() if any(cell is not None for cell in cells)
    }
    print_table(title, list(columns), zip(*columns.values(), strict=True))


def print_metric_rows(
    title: str,
    headings: Mapping[str, str],
    rows: Iterable[tuple[object, Mapping[str, object]]],
    name_heading: str = "",
) -> None:
    """Print each (name, metrics) of `rows`. `headings` maps a metric's key to its heading."""
    print_table(
        title,
        (name_heading, *headings.values()),
        ((name, *map(metrics.get, headings)) for name, metrics in rows),
    )
