"""Measures this machine's computation time for one step of a moving, simulated axis."""

import numpy as np

from controller.core.commands import SineMove
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.axis_client import AxisClient
from controller.service.session import open_session
from controller.service.tick_arrays import TickArrays
from models.position.model import load_bundled_model

_SERVO_TIMING_S = 0.2


def measure_moving_step_us() -> float:
    """Return the median duration of the core's step, with estimation and control active."""
    with open_session(load_reference_settings(), load_bundled_model()) as session:
        client = AxisClient(session)
        client.enable_axis()
        session.connection.execute_command(SineMove(2.0, 1.0, 1))
        with client.capture_ticks() as ticks:
            client.run_for(_SERVO_TIMING_S)
    (step_ns,) = TickArrays.from_ticks(ticks, "timing.step_ns").columns
    return float(np.median(step_ns)) / 1e3
