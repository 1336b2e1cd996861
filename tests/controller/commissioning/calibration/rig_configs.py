"""Simulated rig configurations that give `calibrate` only the encoder resolution."""

import yaml

from controller.config.loader import load_config
from controller.config.position_model import load_configured_position_model
from controller.service.axis_client import AxisClient
from controller.service.session import open_session

FAST_OVERRIDES = {"loop.rate_hz": 500, "hall.scans_per_tick": 1, "simulator.stage.mass_kg": 2.0}


def write_rig_config(path, overrides=None):
    values = {"rig": "simulator"}
    for key, value in {"drive.encoder_um_per_count": 1, **(overrides or {})}.items():
        *sections, name = key.split(".")
        section = values
        for section_name in sections:
            section = section.setdefault(section_name, {})
        section[name] = value
    path.write_text(yaml.safe_dump(values))
    return path


def measure_zero_error_um(path):
    """Return the mean of the estimated minus the true position, at standstill."""
    settings = load_config(path).settings
    with open_session(settings, load_configured_position_model(settings)) as session:
        session.run_for(0.05)
        with AxisClient(session).capture_ticks() as ticks:
            session.run_for(0.2)
    assert all(tick.outputs.signals.valid for tick in ticks)
    errors_mm = [tick.outputs.signals.position_mm - tick.true_mm for tick in ticks]
    return 1e3 * sum(errors_mm) / len(errors_mm)
