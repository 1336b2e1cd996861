"""Generates random stages, and evaluates `tune` on them against their true linear models."""

import math
from dataclasses import replace
from typing import Any

import numpy as np

from controller.commissioning.tuning.gains import convert_to_feedback
from controller.commissioning.tuning.plan import TuningPlan
from controller.commissioning.tuning.procedure import tune_axis
from controller.config import budget
from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.control_settings import ControlSettings
from controller.errors import USER_ERRORS
from controller.scenarios.reference_rig import load_reference_settings
from controller.scenarios.sine_tracking import track_sine
from drivers.adc.scanner import compute_scan_time_ns
from models.control.linear_model import LinearPlant, ResonanceMode
from models.position.model import PositionModel
from tools.benchmarks.tracking.oracle import compute_oracle_margins


def generate_random_stage(seed: int) -> Settings:
    """Return the reference rig with random mechanics and no gains. Every third seed resonates."""
    rng = np.random.default_rng([5, seed])
    overrides = {
        "control": ControlSettings(),
        "simulator.seed": seed,
        "simulator.stage.mass_kg": math.exp(rng.uniform(math.log(0.1), math.log(5))),
        "simulator.stage.friction_n": rng.uniform(0.1, 2),
        "simulator.drive.delay_ticks": int(rng.integers(1, 4)),
        "simulator.stage.resonance_hz": None if seed % 3 else rng.uniform(80, 300),
    }
    return apply_overrides(load_reference_settings(), overrides)


def compute_scan_to_force_s(settings: Settings) -> float:
    """Return the time from the middle of a tick's scans until the drive applies the command."""
    scanning_ns = budget.get_scans_per_tick(settings) * compute_scan_time_ns(settings.hall)
    return 1e-9 * (settings.simulator.drive.delay_ticks * settings.loop.period_ns - scanning_ns / 2)


def build_true_plant(settings: Settings) -> LinearPlant:
    """Model the current loop as a delay, because its bandwidth is far above any crossover."""
    stage = settings.simulator.stage
    return LinearPlant(
        settings.loop.period_ns * 1e-9,
        stage.mass_kg,
        compute_scan_to_force_s(settings) + 1 / (2 * math.pi * stage.current_loop_hz),
        stage.viscous_n_s_per_m,
        stage.cable_n_per_m,
        (ResonanceMode(stage.resonance_hz, stage.resonance_damping),) if stage.resonance_hz else (),
    )


def evaluate_tuned_stage(seed: int, model: PositionModel) -> dict[str, Any]:
    """Tune a random stage, track the paper's sine, and compute the margins on the true plant."""
    settings = generate_random_stage(seed)
    stage = settings.simulator.stage
    row: dict[str, Any] = {
        "seed": seed,
        "mass_kg": stage.mass_kg,
        "friction_n": stage.friction_n,
        "delay_ticks": settings.simulator.drive.delay_ticks,
        "resonance_hz": stage.resonance_hz,
    }
    try:
        result = tune_axis(settings, model, TuningPlan.from_settings(settings, model.range_mm))
        control, plant = result.identification.control, build_true_plant(settings)
        tuned_settings = apply_overrides(settings, {"control": control})
        metrics = track_sine(tuned_settings, model).compute_metrics()
    except USER_ERRORS as error:
        return row | {"failure": str(error)}
    feedback = convert_to_feedback(control)
    masses_kg = (0.7 * stage.mass_kg, 1.3 * stage.mass_kg)
    return row | {
        **compute_oracle_margins(plant, feedback)._asdict(),
        "bears_mass_change": all(
            compute_oracle_margins(replace(plant, mass_kg=mass_kg), feedback).stable
            for mass_kg in masses_kg
        ),
        "mean_um": metrics["tracking_mean_um"],
        "peak_um": metrics["tracking_peak_um"],
        "stage_time_s": result.stage_time_s,
    }
