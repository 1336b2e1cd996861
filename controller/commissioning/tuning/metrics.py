"""The metrics of a tuning run: identified parameters, stability margins and tracking error."""

from dataclasses import asdict, replace
from typing import Any

import numpy as np

from controller.commissioning.tuning.gains import convert_to_feedback
from controller.commissioning.tuning.procedure import TuningResult
from controller.core.control_settings import ControlSettings
from models.control.linear_model import LinearPlant, compute_margins

_MASS_CHANGE_FRACTION = 0.3
_STAGE_PARAMETERS = (
    "mass_kg",
    "friction_n",
    "presliding_mm",
    "viscous_n_s_per_m",
    "cable_n_per_m",
    "load_n",
    "delay_s",
)


def is_robust_to_mass_change(plant: LinearPlant, control: ControlSettings) -> bool:
    """Return whether the loop remains stable with 30% more mass, and with 30% less."""
    feedback = convert_to_feedback(control)
    masses_kg = (plant.mass_kg * (1 + sign * _MASS_CHANGE_FRACTION) for sign in (-1, 1))
    return all(
        compute_margins(replace(plant, mass_kg=mass_kg), feedback).stable for mass_kg in masses_kg
    )


def compute_effective_margins(
    result: TuningResult, configured: ControlSettings, overridden_keys: list[str]
) -> dict[str, Any]:
    """Return the margins of the new gains, with `overridden_keys` at their `configured` values."""
    overrides = {
        name: value
        for name, value in asdict(configured).items()
        if f"control.{name}" in overridden_keys
    }
    control = replace(result.identification.control, **overrides)
    margins = compute_margins(result.identification.plant, convert_to_feedback(control))
    # The wrong polarity gives positive feedback.
    return margins._asdict() | {
        "stable": margins.stable and "drive.reversed" not in overridden_keys
    }


def compute_tuning_metrics(result: TuningResult, before: ControlSettings) -> dict[str, Any]:
    identification = result.identification
    plant, after = identification.plant, identification.control
    errors_um = 1e3 * np.abs(identification.validation_segment.error_mm)
    return {
        "stage": {
            **{name: getattr(identification.mechanics, name) for name in _STAGE_PARAMETERS},
            "reversed": result.reversed,
            "resonances": [mode._asdict() for mode in plant.modes],
            "noise_um": 1e3 * identification.specification.noise_mm,
        },
        "before": compute_margins(plant, convert_to_feedback(before))._asdict(),
        "after": compute_margins(plant, convert_to_feedback(after))._asdict(),
        "bears_mass_change": is_robust_to_mass_change(plant, after),
        "measured_mean_um": float(errors_um.mean()),
        "measured_peak_um": float(errors_um.max()),
        "stage_time_s": result.stage_time_s,
        "control": asdict(after),
    }
