"""An SPI stall in the middle of a Hall scan."""

import pytest

from controller.core.faults import Fault
from controller.realtime.messages import TickRecord
from tests.scenarios.harness import open_axis_fixture
from tests.scenarios.injections import get_adc_spi_device


@pytest.mark.parametrize("stall_ms", [4, 30, 300])
def test_a_stalled_scan_gives_no_wrong_position_and_excludes_no_sensor(stall_ms):
    with open_axis_fixture({"hall.scans_per_tick": 1}) as axis:
        axis.start_constant_velocity()
        ticks = []
        axis.connection.add_subscriber(TickRecord, ticks.append)
        get_adc_spi_device(axis).stall_ns = stall_ms * 1_000_000
        axis.connection.process_events()
        get_adc_spi_device(axis).stall_ns = 0
        axis.run_for(0.05)
        stalled_tick = ticks[0]
        assert "stalled" in stalled_tick.inputs.scans[0].error_message
        assert stalled_tick.outputs.signals.position_mm == pytest.approx(
            stalled_tick.true_mm, abs=0.01
        )
        assert not any(tick.outputs.signals.failed_sensors for tick in ticks)
        assert axis.fault is (Fault.LOOP_PAUSED if stall_ms > 12 else None)
