"""Command output: results go to standard output, and everything else to standard error."""

import json
import math
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Annotated, Any

import typer

JsonFlag = Annotated[bool, typer.Option("--json", help="Print the results as JSON.")]


def _convert_to_json_types(value: Any) -> Any:
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, Mapping):
        return {key: _convert_to_json_types(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_convert_to_json_types(item) for item in value]
    # JSON has no NaN.
    return None if isinstance(value, float) and not math.isfinite(value) else value


def print_json(results: Mapping[str, object]) -> None:
    print(json.dumps(_convert_to_json_types(results), indent=2, default=str))


def print_note(text: str) -> None:
    print(text, file=sys.stderr)


def format_cell(value: object) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.3g}" if abs(value) < 100 else f"{value:.0f}"
    return str(value)


def print_table(title: str, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    table = Table(*(Column(name, overflow="fold") for name in header), box=box.SIMPLE_HEAD)
    for row in rows:
        table.add_row(*map(format_cell, row))
    width = None if sys.stdout.isatty() else 160
    # Markup is disabled, so that brackets in user input are printed literally.
    console = Console(markup=False, highlight=False, emoji=False, width=width)
    console.print(title, style="bold")
    console.print(table)


@contextmanager
def track_progress(label: str) -> Iterator[Callable[[float], None]]:
    """Show a progress bar on a terminal, and yield a callback for the completed fraction."""
    if not sys.stderr.isatty():
        yield lambda _: None
        return
    from rich.console import Console
    from rich.markup import escape
    from rich.progress import Progress

    with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
        task = bar.add_task(escape(label), total=1.0)
        yield lambda fraction: bar.update(task, completed=fraction)
