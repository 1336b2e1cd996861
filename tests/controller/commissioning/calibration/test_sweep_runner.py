"""The settling timeout of calibration's moves."""

import pytest

from controller.commissioning.calibration.mechanics import MechanicsEstimate
from controller.commissioning.calibration.sweep_runner import SweepRunner
from controller.commissioning.commissioning_session import CommissioningSession
from controller.config.loader import load_config
from controller.errors import HallservoError
from models.position.model import load_bundled_model
from tests.controller.commissioning.calibration.rig_configs import FAST_OVERRIDES, write_rig_config


def test_an_obstructed_stage_raises_a_settling_timeout(tmp_path):
    obstruction = {"simulator.stage.high_stop_mm": 7.0}
    path = write_rig_config(tmp_path / "rig.yaml", FAST_OVERRIDES | obstruction)
    commissioning = CommissioningSession(load_config(path).settings)
    with commissioning.open_axis({}, load_bundled_model()) as session:
        runner = SweepRunner(session, MechanicsEstimate(1, 2.0, 0.4, 0.002), (2.0, 7.15))
        with pytest.raises(HallservoError, match=r"did not settle at 7\.15 mm"):
            runner.move_to_fraction(1.0)
