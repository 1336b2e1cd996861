"""Heat maps of each node's error before and after correction."""

from pathlib import Path

import numpy as np

from models.arrays import FloatArray, IntArray
from models.ranging.nodes import GridShape
from tools.reports.plotting import create_figure, save_figure
from tools.tables.ranging_log import RangingLog


def save_heat_map(
    path: Path,
    title: str,
    shape: GridShape,
    node_indices: IntArray,
    errors: tuple[FloatArray, FloatArray],
    origin: tuple[int, int] = (0, 0),
) -> None:
    """`errors` holds each reading's raw and corrected relative error. NaN excludes a reading."""
    figure, panels = create_figure(title, column_count=2)
    figure.set_figheight(5)
    node_count = shape[0] * shape[1]
    valid = np.isfinite(errors[0] + errors[1])
    reading_counts = np.bincount(node_indices[valid], minlength=node_count)
    top, left = origin[0] - 0.5, origin[1] - 0.5
    for panel, name, error in zip(panels, ("Raw", "Corrected"), errors, strict=True):
        totals = np.bincount(node_indices[valid], 100 * abs(error[valid]), node_count)
        means = np.full(node_count, np.nan)
        np.divide(totals, reading_counts, out=means, where=reading_counts > 0)
        image = panel.imshow(
            means.reshape(shape),
            vmin=0,
            extent=(left, left + shape[1], top + shape[0], top),
            aspect="auto",
            interpolation="nearest",
        )
        figure.colorbar(image, label="Mean absolute error, %")
        overall = (
            f"{totals.sum() / reading_counts.sum():.3g}%" if reading_counts.any() else "no readings"
        )
        panel.set(title=f"{name}: {overall}", xlabel="col", ylabel="row")
        panel.locator_params(integer=True, min_n_ticks=1)
        panel.grid(visible=False)
    save_figure(figure, path)


def save_log_heat_map(
    path: Path, log: RangingLog, corrected_mm: FloatArray, floor_mm: float, min_thickness_mm: float
) -> None:
    if log.true_mm is None:
        # Without a true_mm column, the floor is the only surface at a known distance.
        true_mm = np.where(abs(corrected_mm - floor_mm) < min_thickness_mm, floor_mm, np.nan)
    else:
        covered = (log.true_mm > 0) & (log.true_mm < floor_mm - min_thickness_mm)
        true_mm = np.where(covered, log.true_mm, np.nan)
    title = f"{log.table.path.name}: error on {'the floor' if log.true_mm is None else 'products'}"
    errors = (log.distance_mm / true_mm - 1, corrected_mm / true_mm - 1)
    save_heat_map(path, title, log.shape, log.node_indices, errors, log.origin)
