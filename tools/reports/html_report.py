"""Single-file HTML reports with embedded figures."""

import base64
from collections.abc import Iterable, Sequence
from html import escape
from pathlib import Path

from matplotlib.figure import Figure

from controller.storage.files import write_atomic
from tools.output import format_cell
from tools.reports.plotting import render_png

_STYLE = (
    "body{font:16px/1.5 system-ui,sans-serif;max-width:62rem;margin:2rem auto;padding:0 1rem}"
    "img{max-width:100%}table{border-collapse:collapse}"
    "td,th{padding:.2rem .8rem;border-bottom:1px solid #ccc;text-align:left}"
)


class HtmlReport:
    """A self-contained HTML page. All text arguments are HTML-escaped."""

    def __init__(self, title: str) -> None:
        self._fragments = [
            '<!doctype html><html lang="en"><meta charset="utf-8">',
            f"<title>{escape(title)}</title><style>{_STYLE}</style><h1>{escape(title)}</h1>",
        ]

    def add_heading(self, text: str) -> None:
        self._fragments.append(f"<h2>{escape(text)}</h2>")

    def add_paragraph(self, text: str) -> None:
        self._fragments.append(f"<p>{escape(text)}</p>")

    def add_table(self, header: Sequence[str], rows: Iterable[Sequence[object]]) -> None:
        def format_row(tag: str, cells: Sequence[object]) -> str:
            elements = (f"<{tag}>{escape(format_cell(cell))}</{tag}>" for cell in cells)
            return "<tr>" + "".join(elements)

        lines = [format_row("th", header), *(format_row("td", row) for row in rows)]
        self._fragments.append(f"<table>{''.join(lines)}</table>")

    def add_figure(self, figure: Figure) -> None:
        source = "data:image/png;base64," + base64.b64encode(render_png(figure)).decode()
        self._fragments.append(f'<img alt="{escape(figure.get_suptitle())}" src="{source}">')

    def save_html(self, path: Path) -> None:
        write_atomic(path, "\n".join(self._fragments).encode(errors="replace"))
