"""The tables and the plot of `hallservo tune`."""

from typing import Any

import numpy as np
from matplotlib.figure import Figure

from controller.commissioning.tuning.gains import convert_to_feedback
from controller.commissioning.tuning.procedure import TuningResult
from controller.core.control_settings import ControlSettings
from models.control.linear_model import (
    build_frequency_grid,
    compute_loop_response,
    compute_margins,
    compute_step_response,
)
from tools.output import print_table
from tools.reports.plotting import create_figure

_STEP_TICKS = 250
_STAGE_LABELS = {
    "mass_kg": "Mass, kg",
    "friction_n": "Coulomb friction, N",
    "presliding_mm": "Presliding, mm",
    "viscous_n_s_per_m": "Viscous friction, N·s/m",
    "cable_n_per_m": "Cable, N/m",
    "load_n": "Constant load, N",
    "delay_s": "Delay from tick to force, s",
}


def print_tuning_metrics(metrics: dict[str, Any]) -> None:
    stage = metrics["stage"]
    rows = [(label, stage[name]) for name, label in _STAGE_LABELS.items()]
    rows += [("drive.reversed", str(stage["reversed"]).lower()), ("Noise, µm", stage["noise_um"])]
    rows += [
        ("Resonance, Hz", f"{mode['frequency_hz']:.1f}, damping {mode['damping']:.3f}")
        for mode in stage["resonances"]
    ] or [("Resonance", "none detected")]
    title = f"Stage parameters{' (simulated)' if metrics['simulated'] else ''}"
    print_table(title, ("", "Identified"), rows)

    def build_column(margins: dict[str, Any]) -> list[object]:
        keys = ("gain_db", "phase_deg", "crossover_hz")
        return [margins[key] if margins["stable"] else "unstable" for key in keys]

    labels = ("Gain margin, dB", "Phase margin, °", "Crossover, Hz")
    before, after = build_column(metrics["before"]), build_column(metrics["after"])
    margin_rows = zip(labels, before, after, strict=True)
    print_table("Stability margins", ("", "Before", "After"), margin_rows)
    print(
        f"Following error in a sine move with the new gains: {metrics['measured_mean_um']:.1f} µm "
        f"mean and {metrics['measured_peak_um']:.1f} µm peak, including sensor noise."
    )


def plot_tuning_result(result: TuningResult, before: ControlSettings) -> Figure:
    identification = result.identification
    plant, measured = identification.plant, identification.measured_response
    dt = plant.period_s
    figure, panels = create_figure("hallservo tune", 3, 2)
    plant_panel, validation_panel, gain_panel, step_panel, phase_panel, disturbance_panel = panels
    hz = build_frequency_grid(plant, 2000)
    hz = hz[hz >= 1e-3 / dt]
    plant_panel.loglog(
        measured.frequencies_hz, 1e3 * np.abs(measured.mm_per_n), "k.", label="measured"
    )
    plant_panel.loglog(measured.frequencies_hz, 1e3 * measured.noise_mm_per_n, "0.7", label="noise")
    plant_panel.loglog(hz, 1e3 * np.abs(plant.compute_response(hz)), "C2", label="fitted")
    plant_panel.set(title="Plant frequency response (sliding)", ylabel="µm/N")
    segment = identification.validation_segment
    validation_panel.plot(segment.time_s, 1e3 * segment.error_mm, "C0", lw=0.5)
    validation_panel.set(
        title="Sine move with the new gains", xlabel="time, s", ylabel="measured error, µm"
    )
    time_ms = 1e3 * dt * np.arange(_STEP_TICKS)
    curves = (("before", before, "C1"), ("after", identification.control, "C0"))
    for name, control, colour in curves:
        feedback = convert_to_feedback(control)
        stable = compute_margins(plant, feedback).stable
        loop = compute_loop_response(plant, feedback, hz) + 1e-12
        label = name if stable else f"{name} (unstable)"
        gain_panel.semilogx(hz, 20 * np.log10(np.abs(loop)), colour, label=label)
        phase_panel.semilogx(hz, np.degrees(np.unwrap(np.angle(-loop))) - 180, colour)
        if stable:
            demand, force = compute_step_response(plant, feedback, _STEP_TICKS * dt)
            step_panel.plot(time_ms, demand, colour)
            disturbance_panel.plot(time_ms, 1e3 * force, colour)
    gain_panel.set(title="Open-loop response", ylabel="gain, dB", ylim=(-50, 70))
    gain_panel.axhline(0, color="k", lw=0.5)
    phase_panel.set(xlabel="frequency, Hz", ylabel="phase, °", ylim=(-560, -40))
    phase_panel.axhline(-180, color="k", lw=0.5)
    step_panel.set(title="Step response, feedback only (modelled)", ylabel="fraction of the step")
    disturbance_panel.set(title="1 N disturbance step (modelled)", xlabel="time, ms", ylabel="µm")
    plant_panel.legend()
    gain_panel.legend()
    return figure
