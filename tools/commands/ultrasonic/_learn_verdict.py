"""The verdict of `ultrasonic learn`, which its text, its JSON and its exit status share."""

from collections.abc import Sequence
from typing import Any

import typer

from tools.commands.ultrasonic._health_notes import format_positions
from tools.output import print_json, print_note, print_table


def summarize_nodes(node_count: int, unlearned: Sequence[tuple[int, int]]) -> dict[str, Any]:
    """`unlearned` has the row and column of each node that gives no valid distance."""
    return {
        "verdict": "incomplete" if unlearned else "good",
        "nodes": node_count,
        "nodes_learned": node_count - len(unlearned),
        "unlearned_nodes": sorted(unlearned),
    }


def report_verdict(results: dict[str, Any], *, as_json: bool) -> None:
    """Print `results`, and exit with status 1 unless every node is learned."""
    unlearned = results["unlearned_nodes"]
    if as_json:
        print_json(results)
    else:
        rows = [item for item in results.items() if item[0] != "unlearned_nodes"]
        print_table("Calibration", ("Metric", "Value"), rows)
    if unlearned:
        print_note(
            f"The calibration is incomplete: {len(unlearned):,} of {results['nodes']:,} nodes are "
            f"unlearned, as (row, col): {format_positions(unlearned)}. It is saved, and their "
            "readings are invalid. Clear the floor under them, check their wiring, and learn again."
        )
        raise typer.Exit(1)
