"""`Machine` with two axes, without motion control, and restored from a snapshot."""

import copy
import dataclasses
import gc
from dataclasses import replace
from pathlib import Path

import pytest

from controller.core import commands
from controller.core.faults import Fault
from controller.core.machine import Machine
from controller.realtime.messages import TickRecord
from controller.recording.codec import ObjectDecoder
from controller.recording.reader import RecordingReader
from drivers.cia402_drive.signals import DriveCommand
from tests.scenarios.harness import open_axis_fixture

RECORDING_WITH_TASKS = Path(__file__).parents[2] / "data" / "v0.1.0" / "recording.mcap"


def record_move(target_mm):
    """Return the configuration and every tick, from the first, of one simulated move."""
    records = []

    def subscribe(session):
        session.connection.add_subscriber(TickRecord, records.append)

    with open_axis_fixture(prepare=subscribe) as axis:
        axis.client.move_to(target_mm, 20.0)
        return axis.session.axis_config, records.copy()


@pytest.fixture(scope="module")
def moves():
    return record_move(8.0), record_move(4.5)


@pytest.fixture(scope="module")
def config_with_tasks():
    return ObjectDecoder().decode_value(RecordingReader(RECORDING_WITH_TASKS).header.setup)


def run_tick(machine, inputs):
    drive_commands = machine.compute_commands(inputs)
    outputs = machine.run_auxiliary_tasks(inputs)
    assert drive_commands == [axis_outputs.drive for axis_outputs in outputs]
    return outputs


def test_each_of_two_axes_behaves_as_it_does_alone_also_after_a_restore(moves):
    configs = [config for config, _ in moves]
    machine = Machine(configs)
    for index, records in enumerate(zip(*(records for _, records in moves), strict=False)):
        if index == len(moves[1][1]) - 40:
            snapshot, machine = copy.deepcopy(machine.get_snapshot()), Machine(configs)
            machine.restore_snapshot(snapshot)
        outputs = run_tick(machine, [record.inputs for record in records])
        assert outputs == [record.outputs for record in records]
    assert outputs[0].signals.position_mm > 7 > 5 > outputs[1].signals.position_mm


def test_axis_without_motion_control_measures_and_never_commands_the_drive(moves):
    config, records = moves[0]
    machine, replies = Machine([replace(config, motion_control=False)]), []
    for record in records:
        (outputs,) = run_tick(machine, [record.inputs])
        replies += outputs.replies
        assert (outputs.drive, outputs.master_frames) == (DriveCommand(0, 0.0), [])
        assert (outputs.signals.valid, outputs.signals.fault) == (True, 0)
        assert not outputs.signals.warnings & Fault.DRIVE_OFFLINE.warning_bit
    assert outputs.signals.position_mm == pytest.approx(records[-1].true_mm, abs=0.02)
    assert {error_message for _, error_message in replies} == {"the axis has no motion control"}
    assert not machine.closed
    run_tick(machine, [record.inputs._replace(commands=[(1, commands.ShutdownAxis())])])
    assert machine.closed


def test_tasks_are_rejected_except_on_a_first_axis_with_motion_control(moves, config_with_tasks):
    for configs in (
        [moves[0][0], config_with_tasks],
        [replace(config_with_tasks, motion_control=False)],
    ):
        with pytest.raises(ValueError, match="configures an auxiliary task"):
            Machine(configs)


def iter_project_objects(root):
    """Yield every instance of a project class that can be reached from `root`."""
    visited_ids, pending = set(), [root]
    while pending:
        value = pending.pop()
        is_project = type(value).__module__.startswith(("controller.", "drivers.", "models."))
        if id(value) not in visited_ids and (is_project or type(value) in (list, tuple, dict)):
            visited_ids.add(id(value))
            pending += gc.get_referents(value)
            if is_project:
                yield value


def test_snapshot_contains_the_state_of_every_component(config_with_tasks):
    machine = Machine([config_with_tasks])
    snapshot_ids = {id(value) for value in iter_project_objects(machine.get_snapshot())}
    unregistered = [
        type(component).__name__
        for component in iter_project_objects(machine)
        if dataclasses.is_dataclass(getattr(component, "state", None))
        and id(component.state) not in snapshot_ids
    ]
    # The ranging task stores the calibrator's state only while a calibration is in progress.
    assert unregistered == ["ArrayCalibrator"]
