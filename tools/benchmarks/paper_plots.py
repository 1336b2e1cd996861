"""Plots the Hall paper's network studies and tracking test."""

import numpy as np
from matplotlib.figure import Figure

from controller.scenarios.sine_tracking import TrackingTrace
from models.position.training.trainer import PAPER_COMPONENTS
from tools.benchmarks.paper import MIDDLE_GAP_MM, compute_mapping_rmse_um, count_operations
from tools.benchmarks.paper_tables import GAPS_MM
from tools.reports.plotting import create_figure

NODE_COUNTS = (2, 5, 10, 20, 35)


def plot_paper_results(seed: int, traces: dict[str, TrackingTrace]) -> Figure:
    figure, panels = create_figure("The Hall paper's method (simulated)", 3, 2)
    first_component_panel, node_panel, component_panel, gap_panel = panels[:4]
    cost_panel, tracking_panel = panels[4:]
    component_counts = {"1 component": 1, "2 components": 2, "3 components": 3, "No PCA": None}
    for gap_mm in GAPS_MM:
        errors_um = [
            compute_mapping_rmse_um(gap_mm, 1, node_count, seed) for node_count in NODE_COUNTS
        ]
        first_component_panel.semilogy(NODE_COUNTS, errors_um, "o-", label=f"h = {gap_mm} mm")
        errors_um = [compute_mapping_rmse_um(gap_mm, count, 10, seed) for count in range(1, 10)]
        component_panel.semilogy(range(1, 10), errors_um, "o-", label=f"h = {gap_mm} mm")
    for label, count in component_counts.items():
        errors_um = [
            compute_mapping_rmse_um(MIDDLE_GAP_MM, count, node_count, seed)
            for node_count in NODE_COUNTS
        ]
        node_panel.semilogy(NODE_COUNTS, errors_um, "o-", label=label)
        errors_um = [compute_mapping_rmse_um(gap_mm, count, 10, seed) for gap_mm in GAPS_MM]
        gap_panel.semilogy(GAPS_MM, errors_um, "o-", label=label)
    first_component_panel.set(title="First component only", xlabel="Nodes", ylabel="RMSE, µm")
    node_panel.set(
        title=f"With and without PCA, h = {MIDDLE_GAP_MM} mm", xlabel="Nodes", ylabel="RMSE, µm"
    )
    component_panel.set(title="10 nodes", xlabel="Components", ylabel="RMSE, µm")
    gap_panel.set(title="10 nodes", xlabel="Gap h, mm", ylabel="RMSE, µm")
    sensor_counts = range(PAPER_COMPONENTS, 33)
    for node_count in (5, 10, 35):
        ratios = [
            count_operations(n, node_count, PAPER_COMPONENTS) / count_operations(n, node_count)
            for n in sensor_counts
        ]
        cost_panel.plot(sensor_counts, ratios, label=f"{node_count} nodes")
    cost_panel.set(title="Operations: 3 components / no PCA", xlabel="Sensors", ylabel="Ratio")
    for name, trace in traces.items():
        label = f"On {name} feedback"
        tracking_panel.plot(trace.time_s, np.abs(trace.error_um), lw=0.8, label=label)
    tracking_panel.set(title="Tracking at 200 Hz", xlabel="Time, s", ylabel="|Error|, µm")
    for panel in panels:
        panel.legend(fontsize=8)
    return figure
