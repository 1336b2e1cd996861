"""Collision detection in the control loop: reactions, accelerometer failures and recording."""

import base64
import copy
import errno
import struct
from dataclasses import replace
from operator import attrgetter

import numpy as np
import pytest

from controller.client.errors import ServiceError
from controller.commissioning.vibration_segments import VIBRATION_FIELDS
from controller.core import commands
from controller.core.control_settings import ControlSettings
from controller.core.faults import Fault
from controller.core.machine import Machine
from controller.core.safety.state_machine import AxisPhase
from controller.errors import HallservoError
from controller.scenarios import collision as collision_scenario
from controller.service.axis_client import AxisClient, build_move_command
from drivers.canopen_stack.cia402 import PowerState
from models.collision.model_file import TrainedCollisionModel, encode_model
from models.collision.paper_training import train_paper_model
from models.collision.training import train_model
from models.plant.stage import Obstacle
from tests.scenarios.harness import NODE_ID, open_axis_fixture
from tools.benchmarks.collision import false_alarms
from tools.tables.vibration_dataset import read_dataset

ACCELEROMETER_DEVICE = "/dev/spidev3.0"
SAMPLING_ENABLED = {"collision.listen": True}


def inject_impact(simulation, axis_index, amplitude=10):
    source = simulation.vibration_source
    source.vibration.add_ring_down(source.time_s + 0.001, axis_index, amplitude)


@pytest.fixture(scope="module")
def segments():
    rng = np.random.default_rng(0)
    with collision_scenario.open_simulated_session(7, SAMPLING_ENABLED) as session:
        simulation = session.simulation
        normal_ticks = collision_scenario.run_random_moves(session, 7, rng)
        segments_by_label = {"normal": collision_scenario.extract_segments(normal_ticks)}
        for axis_index, label in enumerate("xy"):
            for impact_index in range(3):
                at_ns = simulation.clock.time_ns + 100_000_000 + impact_index * 300_000_000
                simulation.clock.schedule_at(
                    at_ns, lambda axis_index=axis_index: inject_impact(simulation, axis_index)
                )
            impact_ticks = collision_scenario.run_random_moves(session, 1, rng)
            segments_by_label[label] = collision_scenario.extract_segments(impact_ticks)
    return segments_by_label


@pytest.fixture(scope="module")
def detection_overrides(segments, tmp_path_factory):
    path = tmp_path_factory.mktemp("model") / "collision.json"
    path.write_bytes(encode_model(TrainedCollisionModel(train_model(segments)[0])))
    return {"collision.model": path}


def simulate_collision(axis, at_mm=7.5):
    """Hit an obstacle, and add a ring-down that is large enough for the briefly trained model."""
    axis.stage.obstacle = Obstacle(at_mm)
    assert axis.wait_until(lambda: axis.stage.contact_n or axis.fault, 0.5)
    assert axis.stage.contact_n
    inject_impact(axis.simulation, 0)


def parse_emcy_payload(axis, fault):
    sent = [data for _, can_id, data in axis.master_log if can_id == 0x80 + NODE_ID]
    (data,) = [data for data in sent if data[:2] == struct.pack("<H", fault.emcy_code)]
    return struct.unpack("<BBBH", data[3:])


@pytest.mark.parametrize("rate_hz", [200, 1000, 2500])
def test_an_impact_stops_the_axis_and_reports_direction_and_score(detection_overrides, rate_hz):
    overrides = {**detection_overrides, "loop.rate_hz": rate_hz}
    if rate_hz == 200:
        overrides["control"] = ControlSettings(
            kp_n_per_mm=2, ki_n_per_mm_s=20, kd_n_s_per_mm=0.04, mass_kg=0.5
        )
    with open_axis_fixture(overrides) as axis:
        axis.start_constant_velocity()
        simulate_collision(axis)
        assert axis.wait_until(lambda: axis.fault, 0.012) and axis.fault is Fault.COLLISION
        assert axis.wait_until(
            lambda: axis.connection.status.phase == AxisPhase.BRAKING, 1 / rate_hz
        )
        axis.run_for(0.3)
        assert axis.state is PowerState.FAULT
        assert "impact on x" in axis.connection.status.fault_detail
        code, _, impact_type, score = parse_emcy_payload(axis, Fault.COLLISION)
        assert (code, impact_type) == (50, 1) and score > 100
        assert parse_emcy_payload(axis, Fault.COLLISION_LOCATED)[1:] == (1, 1, score)
        assert [axis.read_object(0x2200, subindex) for subindex in (2, 3, 4)] == [1, 1, 1]
        assert axis.read_object(0x2200, 5) == pytest.approx(score / 100, abs=0.01)


def test_detection_gives_less_impulse_than_the_following_error_trip(detection_overrides):
    metrics, baseline = (
        collision_scenario.simulate_collision(2, overrides, 25).compute_metrics()
        for overrides in (detection_overrides, {})
    )
    assert (metrics["fault"], baseline["fault"]) == ("COLLISION", "FOLLOWING_ERROR")
    assert metrics["impulse_n_s"] < 0.7 * baseline["impulse_n_s"]


@pytest.mark.parametrize(("back_off_mm", "expected_mm"), [(0.5, 7.05), (2, 6.0)])
def test_back_off_never_passes_the_start_position(detection_overrides, back_off_mm, expected_mm):
    overrides = {"collision.reaction": "back_off", "collision.back_off_mm": back_off_mm}
    with open_axis_fixture({**detection_overrides, **overrides}) as axis:
        axis.start_constant_velocity()
        simulate_collision(axis)
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.5)
        assert axis.fault is Fault.COLLISION
        assert axis.stage.position_mm == pytest.approx(expected_mm, abs=0.07)
        axis.connection.execute_command(commands.ResetFault())
        axis.client.move_to(5, 20)
        axis.client.run_for(0.2)


@pytest.mark.parametrize(("after_s", "controlword"), [(0, None), (0.04, None), (0.04, 0x02)])
def test_stop_aborts_a_back_off(detection_overrides, after_s, controlword):
    overrides = {"collision.reaction": "back_off", "collision.back_off_mm": 2}
    with open_axis_fixture({**detection_overrides, **overrides}) as axis:
        axis.start_constant_velocity()
        simulate_collision(axis)
        assert axis.wait_until(lambda: axis.fault, 0.1)
        axis.run_for(after_s)
        stopped_mm = axis.stage.position_mm
        if controlword is None:
            axis.connection.execute_command(commands.StopAxis())
        else:
            axis.write_object(0x6040, controlword)
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.5)
        assert axis.stage.position_mm == pytest.approx(stopped_mm, abs=0.25)


def test_an_impact_at_standstill_causes_no_back_off(detection_overrides):
    with open_axis_fixture({**detection_overrides, "collision.reaction": "back_off"}) as axis:
        axis.client.move_to(7, 20)
        axis.run_for(0.2)
        inject_impact(axis.simulation, 1)
        axis.run_for(0.3)
        assert "impact on y" in axis.connection.status.fault_detail
        assert axis.stage.position_mm == pytest.approx(7, abs=0.02)


def test_the_warn_reaction_completes_the_move_even_without_the_sensor(detection_overrides):
    with open_axis_fixture({**detection_overrides, "collision.reaction": "warn"}) as axis:
        axis.start_constant_velocity()
        inject_impact(axis.simulation, 0)
        axis.run_for(0.02)
        get_accelerometer_spi(axis.simulation).stuck_byte = 0
        assert axis.wait_for_target() and axis.fault is None
        assert axis.get_emcy_codes() == [
            Fault.COLLISION_HEARD.emcy_code,
            Fault.ACCELEROMETER_SILENT.emcy_code,
        ]


def test_an_impact_on_a_disabled_axis_is_ignored(detection_overrides):
    with open_axis_fixture(detection_overrides) as axis:
        inject_impact(axis.simulation, 0)
        axis.run_for(0.05)
        axis.client.move_to(7, 20)
        assert axis.get_emcy_codes() == []


def start_quick_stop(axis, deceleration_um_s2):
    axis.write_object(0x6085, deceleration_um_s2)
    axis.start_constant_velocity()
    axis.write_object(0x6040, 0x02)


def test_an_impact_while_braking_latches_a_collision_without_a_back_off(detection_overrides):
    with open_axis_fixture({**detection_overrides, "collision.reaction": "back_off"}) as axis:
        start_quick_stop(axis, 100_000)
        simulate_collision(axis)
        assert axis.connection.status.phase == AxisPhase.BRAKING
        assert axis.wait_until(lambda: axis.fault, 0.012) and axis.fault is Fault.COLLISION
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.2)
        assert axis.stage.position_mm == pytest.approx(7.5, abs=0.15)


@pytest.mark.parametrize("deceleration_um_s2", [100_000, 2_000_000])
def test_braking_raises_no_alarm(detection_overrides, deceleration_um_s2):
    with open_axis_fixture(detection_overrides) as axis:
        start_quick_stop(axis, deceleration_um_s2)
        assert axis.wait_until(lambda: axis.connection.status.phase == AxisPhase.OFF, 0.5)
        assert axis.read_object(0x2200, 2) == 0


@pytest.mark.parametrize(("level_db", "length_mm"), [(-8, 4), (8, 4), (0, 0.05)])
def test_a_changed_level_or_short_steps_raise_no_alarm(detection_overrides, level_db, length_mm):
    run = false_alarms.simulate_run(
        detection_overrides["collision.model"], 1, 1.5, {}, level_db=level_db, length_mm=length_mm
    )
    assert (run.false_alarms, run.baseline_reported) == (0, level_db != 0)


def inject_frozen_samples(simulation):
    source = simulation.vibration_source.chip.source
    simulation.vibration_source.chip.source = lambda: 0 * source() + 0.5


def get_accelerometer_spi(simulation):
    return simulation.spi[ACCELEROMETER_DEVICE]


FAILURES = {
    "unplugged": lambda simulation: setattr(get_accelerometer_spi(simulation), "stuck_byte", 0xFF),
    "bus error": lambda simulation: setattr(get_accelerometer_spi(simulation), "errno", errno.EIO),
    "lost power": lambda simulation: simulation.vibration_source.chip.reset_chip(),
    "frozen": inject_frozen_samples,
}


@pytest.mark.parametrize("failure", FAILURES)
def test_an_accelerometer_failure_stops_the_axis(detection_overrides, failure):
    with open_axis_fixture(detection_overrides) as axis:
        axis.start_constant_velocity()
        FAILURES[failure](axis.simulation)
        assert axis.wait_until(lambda: axis.fault, 0.035)
        # The step to the frozen value may be detected as an impact instead.
        assert axis.fault is Fault.ACCELEROMETER_LOST or failure == "frozen"
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.2)
        assert axis.stage.position_mm < 7.9
        if failure != "lost power":
            axis.connection.execute_command(commands.ResetFault())
            with pytest.raises(HallservoError, match="no usable samples"):
                axis.client.enable_axis()


def test_one_overrun_restarts_the_window_and_repeated_overruns_are_a_fault(detection_overrides):
    with open_axis_fixture(detection_overrides) as axis:
        axis.start_keepalive()
        axis.start_constant_velocity()

        def inject_overrun():
            axis.simulation.vibration_source.chip._overrun = True

        inject_overrun()
        assert axis.wait_for_target() and axis.fault is None
        axis.schedule_periodic(0.02, inject_overrun)
        assert axis.wait_until(lambda: axis.fault, 1.1) and axis.fault is Fault.ACCELEROMETER_LOST
        assert "repeated gaps" in axis.connection.status.fault_detail


def test_a_chip_at_another_sample_rate_is_rejected(detection_overrides):
    with open_axis_fixture({**detection_overrides, "simulator.shaking.rate_trim": -20}) as axis:
        axis.run_for(0.05)
        with pytest.raises(HallservoError, match="runs at 25867 Hz"):
            axis.client.enable_axis()


def test_a_failure_in_the_detector_stops_the_axis(detection_overrides):
    with open_axis_fixture(detection_overrides) as axis:
        axis.start_constant_velocity()
        axis.session.loop.machine.get_snapshot()["collision_detector"].samples = None
        assert axis.wait_until(lambda: axis.state is PowerState.FAULT, 0.3)
        assert axis.fault is Fault.SOFTWARE


def test_a_collision_replays_exactly_from_a_snapshot(detection_overrides):
    with open_axis_fixture({**detection_overrides, "collision.reaction": "back_off"}) as axis:
        axis.start_constant_velocity()
        replay_machine = Machine([axis.session.axis_config])
        replay_machine.restore_snapshot(copy.deepcopy(axis.session.loop.machine.get_snapshot()))
        with axis.client.capture_ticks() as ticks:
            simulate_collision(axis)
            axis.run_for(0.25)
    for tick in ticks:
        replay_machine.compute_commands([tick.inputs])
        assert replay_machine.run_auxiliary_tasks([tick.inputs]) == [tick.outputs]
    assert ticks[-1].outputs.signals.fault == Fault.COLLISION.code


def test_the_paper_method_runs_in_the_loop_when_configured(segments, tmp_path):
    path = tmp_path / "paper.json"
    path.write_bytes(encode_model(TrainedCollisionModel(train_paper_model(segments)[0])))
    with (
        pytest.raises(HallservoError, match=r"collision\.method is default"),
        open_axis_fixture({"collision.model": path}),
    ):
        pass
    with open_axis_fixture({"collision.model": path, "collision.method": "paper"}) as axis:
        axis.connection.execute_command(build_move_command(10, 5))
        axis.run_for(0.45)
        assert axis.connection.status.collision_score == 0
        axis.run_for(0.1)
        assert axis.connection.status.collision_score > 0


def test_an_incompatible_model_or_rate_is_rejected_at_startup(
    segments, detection_overrides, tmp_path
):
    path = tmp_path / "mono.json"
    mono = [replace(segment, samples=segment.samples[:1]) for segment in segments["normal"]]
    path.write_bytes(encode_model(TrainedCollisionModel(train_model({"normal": mono})[0])))
    for overrides, cause in [
        ({"collision.model": path}, "is for 1 channels"),
        ({"collision.model": tmp_path / "absent.json"}, "cannot be read"),
        ({**detection_overrides, "collision.sensor.chip": "adxl345"}, "gives 3 at 3200 Hz"),
        ({**SAMPLING_ENABLED, "loop.rate_hz": 100}, "FIFO would overrun"),
        ({**SAMPLING_ENABLED, "collision.sensor.speed_hz": 2_000_000}, "of each tick"),
    ]:
        with pytest.raises(HallservoError, match=cause), open_axis_fixture(overrides):
            pass


class FakeStreamingClient:
    """Replaces the control socket's client. It streams `ticks`, then raises a connection error."""

    name = "bench"

    def __init__(self, ticks):
        rows = map(attrgetter("number", *VIBRATION_FIELDS), ticks)
        self.rows = [[number, base64.b64encode(raw), *rest] for number, raw, *rest in rows]

    def stream_fields(self, fields):
        yield self.rows
        raise ServiceError("The axis does not respond.")

    def close(self):
        pass


def test_record_saves_powered_segments_and_splits_at_dropped_records(cli, monkeypatch, tmp_path):
    overrides = {**SAMPLING_ENABLED, "collision.sensor.chip": "adxl345"}
    with (
        collision_scenario.open_simulated_session(0, overrides) as session,
        AxisClient(session).capture_ticks() as ticks,
    ):
        session.run_for(0.1)
        collision_scenario.run_random_moves(session, 2.8, np.random.default_rng(0))
    del ticks[1400]
    monkeypatch.setattr(
        "tools.commands.collision.record.connect_running_axis", lambda _: FakeStreamingClient(ticks)
    )
    result = cli("collision", "record", "segments", "--seconds", 60, "--json")
    assert "ends early" in result.stderr
    first, second = read_dataset(tmp_path / "segments", None, [], print).segments["normal"]
    assert first.duration_s == pytest.approx(1.3, abs=0.02)
    assert (second.rate_hz, second.samples[2].mean()) == (3200, pytest.approx(1, abs=0.01))
    expected_mm_s = [tick.outputs.signals.demand_mm_s for tick in ticks[1400:]]
    assert second.motion[:, 1] == pytest.approx(expected_mm_s)
