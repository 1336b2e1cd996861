"""The plot of `hallservo design`."""

from dataclasses import replace

import numpy as np
from matplotlib.figure import Figure

from models.position.layout import MIN_SEPARATION
from models.position.layout_design.design import LayoutDesign
from tools.reports.plotting import create_figure


def plot_design(design: LayoutDesign, proposal: LayoutDesign | None) -> Figure:
    title = (
        f"{design.sensor_count} sensors, pitch {design.pitch_mm:g} mm, gap {design.gap_mm:g} mm "
        "(predicted)"
    )
    figure, (field, slope, clipped, unique, bound, gap_panel) = create_figure(title, 3, 2)
    positions_mm = design.positions_mm
    field.plot(positions_mm, design.fields_mt, linewidth=1)
    field.set(title="Field at each sensor", ylabel="mT")
    slopes = design.slopes_mt_per_mm
    slope.plot(positions_mm, np.abs(slopes), linewidth=0.7)
    slope.plot(positions_mm, np.linalg.norm(slopes, axis=1), "k", label="Norm of all sensors")
    slope.set(title="Sensitivity", ylabel="mT/mm")
    clipped.step(positions_mm, np.sum(design.saturated, axis=1))
    clipped.set(title="Saturation", ylabel="Saturated sensors", ylim=(-0.1, None))
    unique.semilogy(positions_mm, np.maximum(design.separations, 0.1))
    unique.axhline(MIN_SEPARATION, color="C3", linestyle="--", label="Ambiguity threshold")
    unique.set(title="Uniqueness: nearest alias at least 0.5 mm away", ylabel="Distance, noise σ")
    bound.semilogy(positions_mm, 1e3 * design.known_drift_bound_mm, label="Drift known")
    bound.semilogy(positions_mm, 1e3 * design.drift_bound_mm, label="Drift unknown")
    bound.set(title="Cramér-Rao bound on one scan", ylabel="µm")
    for panel in (field, slope, clipped, unique, bound):
        panel.set_xlabel("Position, mm")
    gaps_mm = np.linspace(0, 2 * design.gap_mm + 4, 30)
    for candidate, label, colour in ((design, "As given", "C1"), (proposal, "Proposed", "C2")):
        if candidate is not None:
            costs_um = [1e3 * replace(candidate, gap_mm=gap).cost_mm for gap in gaps_mm]
            curve_label = f"{label}: pitch {candidate.pitch_mm:g} mm"
            gap_panel.semilogy(gaps_mm, costs_um, colour, label=curve_label)
            gap_panel.plot(candidate.gap_mm, 1e3 * candidate.cost_mm, "o", color=colour)
    gap_panel.set(title="Maximum bound against the gap", xlabel="Gap, mm", ylabel="µm")
    for panel in (slope, unique, bound, gap_panel):
        panel.legend(fontsize=8)
    return figure
