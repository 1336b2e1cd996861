"""The ranging task warns while an unresolved step keeps nodes invalid."""

from controller.core.faults import Fault
from controller.scenarios.ranging import calibrate_array
from tests.scenarios.test_ranging import get_warnings, open_axis_with_array


def test_a_persistent_unresolved_step_raises_a_warning_until_the_floor_returns():
    overrides = {
        "ranging.wiring.rows": 2,
        "ranging.wiring.columns": 2,
        "ranging.wiring.holes": (),
        "ranging.wiring.ping_interval_ms": 75.0,
    }
    with open_axis_with_array(overrides) as axis:
        environment = axis.ultrasonic.environment
        environment.height_mm = 0.0
        calibrate_array(axis.session, frame_count=8)
        environment.height_mm = 0.0
        axis.run_for(1.5)
        environment.height_mm = 20.0
        axis.run_for(3)
        assert not get_warnings(axis)
        assert axis.wait_until(lambda: get_warnings(axis) == {Fault.RANGING_UNLEARNED}, 15)
        environment.height_mm = 0.0
        assert axis.wait_until(lambda: not get_warnings(axis), 3)
