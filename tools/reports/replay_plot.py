"""Plots replayed and recorded signals. Memory use is independent of the recording's length."""

from collections.abc import Sequence
from operator import attrgetter
from pathlib import Path

import numpy as np

from controller.core.signals import TickOutputs
from controller.recording.entries import TickBlock
from models.arrays import FloatArray
from tools.reports.decimation import decimate_min_max
from tools.reports.plotting import create_figure, save_figure

_PLOTTED_SIGNALS = {
    "signals.position_mm": "position, mm",
    "drive.force_n": "force, N",
    "signals.collision_score": "collision score",
}
_BUCKET_COUNT = 2000
_MAX_BUFFERED_TABLES = 200


class ReplayComparisonPlot:
    def __init__(self) -> None:
        self._tables: list[FloatArray] = []

    def __call__(self, block: TickBlock, outputs: Sequence[TickOutputs]) -> None:
        columns = [block.get_floats("inputs.time_ns") * 1e-9]
        for path in _PLOTTED_SIGNALS:
            recorded = block.get_floats(f"outputs.{path}")
            replayed = np.array(list(map(attrgetter(path), outputs)))
            columns += [recorded, replayed, replayed - recorded]
        self._tables.append(np.column_stack(columns))
        if len(self._tables) > _MAX_BUFFERED_TABLES:
            self._tables = [decimate_min_max(np.concatenate(self._tables), _BUCKET_COUNT)]

    def save_plot(self, path: Path, title: str) -> None:
        table = decimate_min_max(np.concatenate(self._tables), _BUCKET_COUNT)
        time_s = table[:, 0] - table[0, 0]
        rows_per_signal = np.split(table[:, 1:].T, len(_PLOTTED_SIGNALS))
        signals = zip(_PLOTTED_SIGNALS.values(), rows_per_signal, strict=True)
        nonzero_signals = [(label, rows) for label, rows in signals if np.nan_to_num(rows).any()]
        figure, panels = create_figure(title, row_count=len(nonzero_signals) or 1, column_count=2)
        for row_index, (label, (recorded, replayed, difference)) in enumerate(nonzero_signals):
            overlay_axes, difference_axes = panels[2 * row_index : 2 * row_index + 2]
            overlay_axes.plot(time_s, recorded, lw=0.8, label="recorded")
            overlay_axes.plot(time_s, replayed, lw=0.8, alpha=0.7, label="replayed")
            overlay_axes.set_ylabel(label)
            difference_axes.plot(time_s, difference, "C3", lw=0.8)
            difference_axes.set_ylabel("replayed − recorded")
        if nonzero_signals:
            panels[0].legend(loc="upper right")
        for panel in panels[-2:]:
            panel.set_xlabel("time, s")
        save_figure(figure, path)
