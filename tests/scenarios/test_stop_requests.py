import struct

import pytest

from tests.scenarios.harness import NODE_ID


def test_disable_voltage_steepens_a_slow_quick_stop_despite_an_enable_in_the_same_tick(axis):
    axis.node.nmt.state = "OPERATIONAL"
    axis.write_object(0x605A, 1)
    axis.start_constant_velocity()
    axis.write_object(0x6084, 100_000)
    axis.write_object(0x6040, 0x02)
    start_mm = axis.stage.position_mm
    for controlword in (0x00, 0x06, 0x10F):
        axis.send_frame(0x200 + NODE_ID, struct.pack("<H", controlword))
    axis.run_for(0.3)
    assert axis.stage.position_mm - start_mm < 0.3


@pytest.mark.parametrize(("index", "value"), [(0x6060, 1), (0x6040, 0x10F)], ids=["mode", "halt"])
def test_a_stop_in_cyclic_mode_ends_near_the_last_set_point(axis, index, value):
    axis.node.nmt.state = "OPERATIONAL"
    axis.write_object(0x6084, 20_000)
    axis.enable_operation(8)
    for target_um in (6050, 6200, 6400, 6600, 6750, 6800):
        axis.send_frame(0x300 + NODE_ID, struct.pack("<i", target_um))
        axis.run_for(0.01)
    axis.write_object(index, value)
    axis.run_for(0.6)
    assert axis.stage.position_mm == pytest.approx(6.8, abs=0.1)
