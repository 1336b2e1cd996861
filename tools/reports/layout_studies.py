"""The plot of `hallservo design --studies`."""

import numpy as np
from matplotlib.figure import Figure

from models.position.layout_design.studies import (
    ASPECTS,
    POSITIONS,
    SEPARATIONS,
    SPACINGS,
    compute_normalised_field,
    compute_pair_fields,
    compute_sensitivity,
)
from models.position.training.pca import fit_pca
from tools.reports.plotting import create_figure


def plot_studies() -> Figure:
    figure, panels = create_figure("Magnet shape, gap and sensor spacing (normalised)", 4, 3)
    offsets = np.linspace(0, 4, 801)
    for aspect, field, slope in zip(ASPECTS, panels[:3], panels[3:6], strict=True):
        for separation in SEPARATIONS:
            curve = compute_normalised_field(offsets, separation, aspect)
            field.plot(offsets, curve, label=f"β = {separation:g}")
            slope.semilogy(offsets[1:], compute_sensitivity(curve, offsets)[1:])
        field.set(title=f"One sensor, γ = {aspect:g}", ylabel="Field")
        slope.set(ylabel="Sensitivity", ylim=(1e-5, 1))
        field.legend()
    for spacing, pair in zip(SPACINGS, panels[6:9], strict=True):
        fields = compute_pair_fields(spacing)
        pair.plot(POSITIONS, fields, "0.6", label=["Sensors", None])
        pair.plot(POSITIONS, fit_pca(fields).project_readings(fields, 2), label=["P1", "P2"])
        pair.set(title=f"Two sensors, δ = {spacing}", ylabel="Field")
        pair.legend()
    array_panel, components, scree = panels[9:]
    fields = compute_pair_fields(*SPACINGS)
    pca = fit_pca(fields)
    array_panel.plot(POSITIONS, fields)
    array_panel.set(title="All six sensors", ylabel="Field")
    components.plot(POSITIONS, pca.project_readings(fields, 6))
    components.set(title="Principal components")
    for panel in panels[:-1]:
        panel.set_xlabel("Position")
    scree.semilogy(np.arange(1, 7), 100 * pca.variance_ratios, "o-")
    scree.set(title="Scree plot", xlabel="Component", ylabel="% of the variance")
    return figure
