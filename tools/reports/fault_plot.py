"""Plots the signals relevant to a fault, around the tick at which it latched."""

from typing import NamedTuple

import numpy as np
from matplotlib.figure import Figure

from controller.recording.traces import get_hall_trace_names
from tools.reports.fault_evidence import FaultWindow, get_fault_category
from tools.reports.plotting import create_figure

_ZOOM_RANGE_S = (-0.1, 0.05)


class _FaultPlotPanel(NamedTuple):
    label: str
    lines: dict[str, str]
    """The legend label of each trace."""
    limit_key: str = ""
    """The key of `limits` to draw as a symmetric bound."""
    limit_scale: float = 1.0
    """Converts that limit to the panel's unit."""


_PANELS = {
    "position": _FaultPlotPanel("position, mm", {"position_mm": "position", "demand_mm": "demand"}),
    "error": _FaultPlotPanel(
        "error, µm", {"error_um": "demand − position"}, "following_error_mm", 1e3
    ),
    "velocity": _FaultPlotPanel(
        "velocity, mm/s", {"velocity_mm_s": "velocity", "demand_mm_s": "demand"}
    ),
    "force": _FaultPlotPanel("force, N", {"force_n": "force"}, "force_n"),
    "encoder": _FaultPlotPanel(
        "mismatch, mm", {"mismatch": "Hall − encoder"}, "encoder_mismatch_mm"
    ),
    "sensors": _FaultPlotPanel("uncertainty, µm", {"sigma_um": "σ of the position"}),
    "timing": _FaultPlotPanel(
        "time, µs", {"late_us": "wake-up latency", "busy_us": "execution time"}
    ),
    "missed": _FaultPlotPanel("ticks", {"missed_ticks": "missed"}),
    "drive": _FaultPlotPanel("drive", {"drive_online": "online", "drive_enabled": "enabled"}),
    "bus": _FaultPlotPanel("CAN errors", {"bus_errors": "cumulative count"}),
    "master": _FaultPlotPanel("frames per tick", {"master_frames": "from the master's bus"}),
    "vibration": _FaultPlotPanel("vibration, g", {"vibration_g": "peak to peak per tick"}),
    "collision": _FaultPlotPanel("collision score", {"collision_score": "alarm threshold: 1"}),
}
_OPERATION_ENABLED_MASK = 4


def plot_fault_window(window: FaultWindow, fault: str | None, title: str) -> Figure:
    traces, time_s = dict(window.traces), window.time_s
    mismatch_mm = traces["position_mm"] - traces["encoder_mm"]
    initial_offset_mm = next(iter(mismatch_mm[np.isfinite(mismatch_mm)]), 0.0)
    traces["mismatch"] = mismatch_mm - initial_offset_mm
    statusword = np.nan_to_num(traces["drive_statusword"]).astype(np.int64)
    traces["drive_enabled"] = np.sign(statusword & _OPERATION_ENABLED_MASK) * traces["drive_online"]
    hall_names = get_hall_trace_names(window.sensor_count)
    hall_lines = {name: str(number) for number, name in enumerate(hall_names, start=1)}
    panels = _PANELS | {"fields": _FaultPlotPanel("field, mT", hall_lines)}
    selected_panels = [panels[name] for name in get_fault_category(fault).panels]
    figure, axes = create_figure(title, row_count=len(selected_panels), column_count=2)
    zoom_mask = (time_s >= _ZOOM_RANGE_S[0]) & (time_s <= _ZOOM_RANGE_S[1])
    for panel, overview_axes, zoom_axes in zip(selected_panels, axes[::2], axes[1::2], strict=True):
        for subplot, mask in ((overview_axes, np.ones_like(zoom_mask)), (zoom_axes, zoom_mask)):
            for name, label in panel.lines.items():
                subplot.plot(time_s[mask], traces[name][mask], lw=0.9, label=label)
            if panel.limit_key in window.limits:
                bound = panel.limit_scale * window.limits[panel.limit_key]
                subplot.axhline(-bound, color="0.4", ls=":")
                subplot.axhline(bound, color="0.4", ls=":", label="limit")
            if fault:
                subplot.axvline(0, color="C3", lw=1)
            subplot.set_xlim(time_s[mask][0] - 1e-3, time_s[mask][-1] + 1e-3)
        overview_axes.set_ylabel(panel.label)
        overview_axes.legend(loc="upper left", ncols=5, fontsize="small")
    axes[1].set_title("detail", fontsize="medium")
    for subplot in axes[-2:]:
        subplot.set_xlabel(f"seconds from the {'fault' if fault else 'end'}")
    return figure
