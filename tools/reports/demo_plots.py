"""The plots of the `demo` commands."""

import numpy as np
from matplotlib.figure import Figure

from controller.core.tasks.collision import decode_acceleration_g
from controller.scenarios.collision import CollisionTrace
from controller.scenarios.ranging import UltrasonicDemoResult
from controller.scenarios.sine_tracking import TrackingTrace
from controller.service.tick_arrays import TickArrays
from drivers.accelerometers.base import SAMPLE_BYTES
from tools.reports.plotting import create_figure

_COLLISION_RANGE_MS = (-40.0, 260.0)


def plot_tracking(trace: TrackingTrace, title: str) -> Figure:
    figure, (position_panel, error_panel, force_panel) = create_figure(title, row_count=3)
    position_panel.plot(trace.time_s, trace.demand_mm, label="demand")
    position_panel.plot(trace.time_s, trace.true_mm, "--", label="true position")
    position_panel.set_ylabel("position, mm")
    error_panel.plot(trace.time_s, trace.position_error_um, "0.7", lw=0.6, label="reported − true")
    error_panel.plot(trace.time_s, trace.error_um, "C3", lw=0.8, label="true − demand")
    error_panel.set_ylabel("error, µm")
    force_panel.plot(trace.time_s, trace.force_n, lw=0.6)
    force_panel.set(ylabel="force, N", xlabel="time, s")
    position_panel.legend(loc="upper right")
    error_panel.legend(loc="upper right", ncols=2)
    return figure


def plot_collision(with_detection: CollisionTrace, without_detection: CollisionTrace) -> Figure:
    figure, (vibration_panel, score_panel, position_panel, force_panel) = create_figure(
        "Collision with an obstacle (simulated)", row_count=4
    )
    bursts = [tick.inputs.vibration for tick in with_detection.ticks]
    sample_bytes = b"".join(burst.samples for burst in bursts)
    acceleration_g = decode_acceleration_g(sample_bytes, bursts[-1].g_per_count)
    end_indices = np.cumsum([len(burst.samples) // SAMPLE_BYTES for burst in bursts])
    sample_times_ms = np.interp(np.arange(end_indices[-1]), end_indices, with_detection.time_ms)
    vibration_panel.plot(sample_times_ms, acceleration_g[0], lw=0.4)
    vibration_panel.set_ylabel("Acceleration, g")
    scores = [tick.outputs.signals.collision_score for tick in with_detection.ticks]
    score_panel.semilogy(with_detection.time_ms, scores)
    score_panel.axhline(1, color="k", ls="--", lw=1)
    score_panel.set(ylabel="Score (alarm above 1)", ylim=(0.05, None))
    runs = {"Collision detection": with_detection, "Following error alone": without_detection}
    for name, run in runs.items():
        (true_mm,) = TickArrays.from_ticks(run.ticks, "true_mm").columns
        position_panel.plot(run.time_ms, true_mm - np.interp(0, run.time_ms, true_mm), label=name)
        force_panel.plot(run.time_ms, run.contact_n, label=name)
    position_panel.set(ylabel="Penetration, mm", ylim=(-0.9, 0.4))
    force_panel.set(ylabel="Contact force, N", xlabel="Time from first contact, ms")
    force_panel.legend()
    for panel in (vibration_panel, score_panel, position_panel, force_panel):
        panel.set_xlim(*_COLLISION_RANGE_MS)
    return figure


def plot_ranging(result: UltrasonicDemoResult) -> Figure:
    figure, (height_panel, raw_panel, corrected_panel) = create_figure(
        "A 4 × 4 array in the loop (simulated)", row_count=3
    )
    time_s, nodes, raw_mm, corrected_mm, _, true_mm = result.readings.T
    floor_mm = true_mm.max()
    covered = true_mm < floor_mm

    def count_height_changes(node: float) -> int:
        return int(np.count_nonzero(np.diff(true_mm[nodes == node])))

    selected = nodes == max(np.unique(nodes), key=count_height_changes)
    true_height_mm = floor_mm - true_mm[selected]
    corrected_height_mm = floor_mm - corrected_mm[selected]
    height_panel.plot(time_s[selected], true_height_mm, drawstyle="steps-mid", label="true")
    height_panel.plot(time_s[selected], corrected_height_mm, ".", label="corrected")
    height_panel.set(ylabel="Height under one sensor, mm")
    height_panel.legend()
    error_plots = ((raw_panel, "Raw", raw_mm), (corrected_panel, "Corrected", corrected_mm))
    for panel, name, distance_mm in error_plots:
        panel.plot(time_s[covered], (distance_mm - true_mm)[covered], ".", markersize=3)
        panel.set(ylabel=f"{name} error on products, mm")
    corrected_panel.set(xlabel="Time, s")
    return figure
