"""Creates matplotlib figures and renders them to PNG, with no display."""

import io
from pathlib import Path

from matplotlib.axes import Axes
from matplotlib.figure import Figure

from controller.storage.files import write_atomic


def create_figure(
    title: str, row_count: int = 1, column_count: int = 1
) -> tuple[Figure, list[Axes]]:
    figure = Figure(figsize=(4 + 4 * column_count, 1 + 2.6 * row_count), layout="constrained")
    figure.suptitle(title, parse_math=False)
    panels = list(figure.subplots(row_count, column_count, squeeze=False).flat)
    for panel in panels:
        panel.grid(alpha=0.3)
    return figure, panels


def render_png(figure: Figure) -> bytes:
    buffer = io.BytesIO()
    figure.savefig(buffer, format="png", dpi=110)
    return buffer.getvalue()


def save_figure(figure: Figure, path: Path) -> None:
    write_atomic(path, render_png(figure))
