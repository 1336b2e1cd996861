"""Converts between ControlSettings and LinearFeedback."""

from dataclasses import asdict, fields
from typing import Any

from controller.core.control_settings import ControlSettings
from models.control.linear_model import LinearFeedback

_SIGNIFICANT_DIGITS = 4


def convert_to_feedback(control: ControlSettings) -> LinearFeedback:
    return LinearFeedback(
        **{field.name: getattr(control, field.name) for field in fields(LinearFeedback)}
    )


def convert_to_control_settings(feedback: LinearFeedback, **extra_settings: Any) -> ControlSettings:
    """Round the values here, so that the gains tested on the stage equal the gains written."""
    values = asdict(feedback) | extra_settings
    for notch_number, notch in enumerate(values.pop("notches"), start=1):
        for name, value in zip(("hz", "width", "depth"), notch, strict=True):
            values[f"notch{notch_number}_{name}"] = value
    for name, value in values.items():
        if not isinstance(value, float):
            continue
        if name == "cable_rest_mm":
            values[name] = round(value, 3)
        else:
            values[name] = float(f"{value:.{_SIGNIFICANT_DIGITS}g}")
    return ControlSettings(**values)
