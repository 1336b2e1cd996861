"""Tick records and snapshots survive pickling, and a restored machine gives identical outputs."""

import pickle
from dataclasses import replace

import pytest

from controller.core.commands import ConfigureAxis
from controller.core.machine import Machine
from controller.realtime.messages import TickRecord
from tests.scenarios.harness import open_axis_fixture
from tests.scenarios.injections import inject_jam
from tests.scenarios.test_modes import stream_set_points


def test_a_tick_record_round_trips_through_pickle(axis):
    axis.start_constant_velocity()
    record = axis.connection.latest_record
    assert repr(pickle.loads(pickle.dumps(record))) == repr(record)


@pytest.mark.parametrize("at_ms", [7, 40, 95, 160, 260])
def test_a_snapshot_restored_into_a_new_core_gives_identical_outputs(at_ms):
    with open_axis_fixture() as axis:
        ticks, snapshots = [], []

        def record_tick(tick):
            ticks.append(tick)
            if len(ticks) == at_ms:
                snapshots.append(pickle.dumps(axis.session.loop.machine.get_snapshot()))

        axis.connection.add_subscriber(TickRecord, record_tick)
        axis.start_constant_velocity()
        settings = axis.session.settings
        lower_gains = replace(settings.control, kp_n_per_mm=0.8 * settings.control.kp_n_per_mm)
        axis.connection.send_command(ConfigureAxis(lower_gains, settings.limits))
        axis.write_object(0x6060, 8)
        axis.run_for(0.04)
        start_um = 1e3 * axis.stage.position_mm
        stream_set_points(axis, 0.004, lambda t: start_um + 10_000 * t, 0.06)
        axis.write_object(0x6060, 3)
        axis.write_object(0x60FF, 15_000)
        inject_jam(axis)
        axis.run_for(0.15)
        assert axis.fault

    restored_machine = Machine([axis.session.axis_config])
    restored_machine.restore_snapshot(pickle.loads(snapshots[0]))
    for tick in ticks[at_ms:]:
        restored_machine.compute_commands([tick.inputs])
        assert restored_machine.run_auxiliary_tasks([tick.inputs]) == [tick.outputs]
