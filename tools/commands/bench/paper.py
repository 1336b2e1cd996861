"""The `bench paper` command."""

from pathlib import Path
from typing import Annotated

import typer

from controller.storage.output_paths import check_output_path
from tools.output import JsonFlag, print_json, print_note, print_table, track_progress

_ROW_KEYS = ("what", "computed", "printed")
"""The `--json` keys of the fields of `PaperTableRow`, in order."""


def run_command(
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the noise.")] = 1000,
    plot: Annotated[Path, typer.Option(help="The plot's output file.")] = Path("paper.png"),
    as_json: JsonFlag = False,
) -> None:
    """Recompute the Hall paper's tables and tracking test, and compare with the published values.

    Example: hallservo bench paper --plot paper.png
    """
    check_output_path(plot, ".png")
    from tools.benchmarks.paper import build_operation_table, compute_paper_results
    from tools.benchmarks.paper_plots import plot_paper_results
    from tools.reports.plotting import save_figure

    with track_progress("Recomputing") as report_progress:
        results = compute_paper_results(seed, report_progress)
        figure = plot_paper_results(seed, results.traces)
    save_figure(figure, plot)
    operation_counts = build_operation_table()
    if as_json:
        tables = {
            name.lower().replace(" ", "_"): [
                dict(zip(_ROW_KEYS, row, strict=True)) for row in table
            ]
            for name, table in results.tables.items()
        }
        print_json({"simulated": True, "seed": seed, **tables, "operations": operation_counts})
    else:
        for name, table in results.tables.items():
            column_count = max(len(row.computed) for row in table)
            rows = [
                row
                for description, computed, published in table
                for row in ([description, "simulated", *computed], ["", "published", *published])
            ]
            print_table(name, ["", "", *map(str, range(1, column_count + 1))], rows)
        print_table(
            "Multiplications and additions for one position",
            ["Sensors", "Nodes", "No PCA", "1 component", "2", "3"],
            (list(row.values()) for row in operation_counts),
        )
    print_note(f"Wrote {plot}.")
