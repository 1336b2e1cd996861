"""The figures in the report of `collision train`."""

import numpy as np
from matplotlib.figure import Figure

from models.collision.paper import (
    BANDS_HZ,
    PaperCollisionModel,
    compute_embedding_lag,
    compute_lorenz_errors,
)
from models.collision.paper_training import iter_band_windows
from models.collision.segments import NORMAL_LABEL, LabelledSegments
from models.collision.spectral import (
    PowerSpectrum,
    compute_autocorrelation,
)
from tools.reports.plotting import create_figure

_PLOTTED_S = 60.0


def plot_spectra(
    segments: LabelledSegments,
    spectra: dict[str, PowerSpectrum],
    bands_hz: list[tuple[float, float]],
) -> Figure:
    """Plot each label's spectrum, with `bands_hz` shaded, and its autocorrelation."""
    figure, (full_panel, zoom_panel, lag_panel) = create_figure("Vibration spectra", row_count=3)
    for label, (frequency_hz, density) in spectra.items():
        for panel in (full_panel, zoom_panel):
            panel.semilogy(frequency_hz[1:], density[1:] + 1e-30, label=f" {label}", lw=1)
        segment = segments[label][0]
        values = segment.samples[:, : round(_PLOTTED_S * segment.rate_hz)]
        lag_count = round(0.02 * segment.rate_hz)
        centred = values - values.mean(axis=1, keepdims=True)
        autocorrelation = compute_autocorrelation(centred, lag_count).sum(axis=0)
        lags_ms = 1e3 * np.arange(lag_count) / segment.rate_hz
        lag_panel.plot(lags_ms, autocorrelation / max(autocorrelation[0], 1e-30), lw=1)
    for panel in (full_panel, zoom_panel):
        panel.set(xlabel="Frequency, Hz (bands shaded)", ylabel="Power spectral density")
        for low_hz, high_hz in bands_hz:
            panel.axvspan(low_hz, high_hz, fc="0.9", ec="0.6", zorder=0)
    if bands_hz:
        zoom_panel.set_xlim(0.8 * bands_hz[0][0], 1.1 * bands_hz[-1][1])
    full_panel.legend()
    lag_panel.set(xlabel="Lag, ms", ylabel="Autocorrelation")
    return figure


def plot_trajectories(segments: LabelledSegments, model: PaperCollisionModel) -> Figure:
    """Plot E2 against E1 in each band, for the last window of each label."""
    labels = (NORMAL_LABEL, *model.axis_labels)
    figure, panels = create_figure("Lorenz error trajectories", len(labels), len(BANDS_HZ))
    lag = compute_embedding_lag(model.rate_hz)
    window_length = model.master.shape[1]
    for row, label in enumerate(labels):
        *_, slave = iter_band_windows(segments[label][-1], model.channel_index, window_length)
        e1, e2, _ = compute_lorenz_errors(model.master, slave, lag)
        for band_index, band in enumerate(BANDS_HZ):
            panel = panels[row * len(BANDS_HZ) + band_index]
            panel.plot(e1[band_index], e2[band_index], lw=0.2)
            panel.set(title=f"{label}, band {band}", xlabel="E1", ylabel="E2")
    return figure
