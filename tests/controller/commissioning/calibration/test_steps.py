"""Tests of the individual calibration steps."""

import threading
from dataclasses import replace
from functools import partial
from itertools import count

import numpy as np
import pytest

from controller.commissioning import commissioning_session
from controller.commissioning.calibration.automatic import SweepPlan, run_sweep
from controller.commissioning.calibration.coordinate_frame import (
    CoordinateFrame,
    PreviousCalibration,
    ZeroSource,
    plan_sweep_range,
    select_frame,
)
from controller.commissioning.calibration.files import CalibrationFiles
from controller.commissioning.calibration.force_pulses import identify_mechanics
from controller.commissioning.calibration.operator_requests import confirm_motion
from controller.commissioning.calibration.trace import CalibrationTrace
from controller.commissioning.calibration.travel import TravelMeasurement
from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.storage import files as storage_files
from models.position.model import load_bundled_model
from models.position.training.assessment import assess_model
from tests.controller.commissioning.calibration.rig_configs import write_rig_config
from tools.benchmarks.reference_model import create_reference_array
from tools.terminal_operator import TerminalOperator

MINIMAL_SETTINGS = apply_overrides(Settings(rig="simulator"), {"drive.encoder_um_per_count": 1.0})


def create_commissioning(overrides):
    return commissioning_session.CommissioningSession(apply_overrides(MINIMAL_SETTINGS, overrides))


def run_identification(commissioning):
    with commissioning.open_axis(commissioning_session.RAW_POLARITY) as session:
        commissioning_session.select_feedback(session, 0.0)
        count_mm = commissioning.encoder_resolution_mm
        return identify_mechanics(session, CalibrationTrace.get_encoder_positions, 5.0, count_mm)[0]


@pytest.mark.parametrize(
    ("mass_kg", "friction_n", "force_n", "rate_hz", "motor_reversed"),
    [(0.05, 0.4, 2, 1000, True), (0.5, 0, 20, 1000, False), (20, 5, 20, 200, True)],
)
def test_pulses_identify_the_polarity_and_the_mass(
    mass_kg, friction_n, force_n, rate_hz, motor_reversed
):
    overrides = {
        "simulator.stage.mass_kg": mass_kg,
        "simulator.stage.friction_n": friction_n,
        "simulator.drive.reversed": motor_reversed,
        "limits.force_n": force_n,
        "loop.rate_hz": rate_hz,
    }
    commissioning = create_commissioning(overrides)
    estimate = run_identification(commissioning)
    assert estimate.polarity == (-1 if motor_reversed else 1)
    assert estimate.mass_kg == pytest.approx(mass_kg, rel=0.2)
    assert commissioning.simulation.stage.position_mm == pytest.approx(6, abs=0.5)


def test_a_stage_that_the_force_limit_cannot_move_is_rejected():
    overrides = {"simulator.stage.friction_n": 10.0, "loop.rate_hz": 100}
    with pytest.raises(HallservoError, match=r"raise limits\.force_n"):
        run_identification(create_commissioning(overrides))


def simulate_travel(sensors_moved_mm=0.0, scale=1.0, direction=1):
    """Simulate a manual push on the reference rig, with an encoder offset of 50 mm."""
    true_mm = np.linspace(-1, 13, 200)
    fields_mt = create_reference_array(3).simulate_sweep_mt(true_mm - sensors_moved_mm)
    stops_mm = (50 - scale, 50 + 13 * scale)
    return TravelMeasurement(stops_mm, direction, 50 + scale * true_mm, fields_mt)


def test_the_zero_comes_from_the_model_or_the_stops_and_is_never_guessed():
    model_and_stops = PreviousCalibration(True, load_bundled_model(), (-1.0, 13.0))
    stops_only = replace(model_and_stops, model=None)
    # The model determines the direction, even if the operator started at the high end.
    frame = select_frame(simulate_travel(direction=-1), model_and_stops, ZeroSource.KEEP)
    assert frame.source is ZeroSource.MODEL
    assert frame.transform_position(53) == pytest.approx(3, abs=0.002)
    frame = select_frame(simulate_travel(), stops_only, ZeroSource.KEEP)
    assert frame == CoordinateFrame(1, -50.0, ZeroSource.STOPS)
    frame = select_frame(simulate_travel(0.5), model_and_stops, ZeroSource.STOPS)
    assert frame.transform_position(53) == 3
    frame = select_frame(simulate_travel(0.5), model_and_stops, ZeroSource.MODEL)
    assert frame.transform_position(53) == pytest.approx(2.5, abs=0.002)
    for travel, previous, message in [
        (simulate_travel(0.5), model_and_stops, "0.50 mm apart"),
        (simulate_travel(scale=2), model_and_stops, "measures 0.500 mm"),
        (simulate_travel(direction=-1), stops_only, "push direction is opposite"),
        (simulate_travel(scale=1.1), stops_only, "--zero new"),
        (simulate_travel(), PreviousCalibration(True), "--zero new"),
    ]:
        with pytest.raises(HallservoError, match=message):
            select_frame(travel, previous, ZeroSource.KEEP)


def test_the_sweep_covers_an_explicit_limit_and_retains_an_old_limit():
    settings = apply_overrides(MINIMAL_SETTINGS, {"limits.max_mm": 12.2})
    explicit_keys = frozenset({"limits.max_mm"})
    sweep_mm, limits_mm = plan_sweep_range((-0.98, 13.0), settings, explicit_keys, (0.5, 12.2))
    assert sweep_mm == pytest.approx((0.02, 12.3)) and limits_mm == (0.5, 12.2)


@pytest.mark.parametrize("same_zero", [True, False])
def test_no_write_failure_or_power_loss_pairs_a_model_with_another_frames_polarity(
    tmp_path, monkeypatch, same_zero
):
    files = CalibrationFiles(load_config(write_rig_config(tmp_path / "rig.yaml")))
    model = load_bundled_model()
    open_original, observed_states = storage_files.open_atomic, set()

    def get_file_state():
        content = files.model_path.read_bytes() if files.model_path.exists() else None
        version = {None: "none", b"old": "old", model.content: "new"}[content]
        return version, "new" if "true" in files.calibration_path.read_text() else "old"

    def open_or_fail(write_counter, failure_index, path):
        observed_states.add(get_file_state())  # The state after a power loss at this point.
        if next(write_counter) == failure_index:
            raise HallservoError("The disk is full.")
        return open_original(path)

    files.model_path.write_bytes(b"old")
    files.calibration_path.write_text("version: 1")
    for artifact_path in (files.sweep_path, files.validation_path, files.report_path):
        artifact_path.touch()
    for failure_index in range(10):
        failing_open = partial(open_or_fail, count(), failure_index)
        monkeypatch.setattr(storage_files, "open_atomic", failing_open)
        try:
            files.install_model(model, {"drive": {"reversed": True}}, same_zero)
            break
        except HallservoError:
            assert get_file_state() == ("old", "old")
    assert failure_index > 2 and get_file_state() == ("new", "new")
    allowed = {("old", "new")} if same_zero else {("none", "old"), ("none", "new")}
    assert observed_states <= {("old", "old"), *allowed}


def test_the_session_processes_events_while_waiting_for_input(feed_stdin):
    stdin_writer = feed_stdin(send_eof=False)
    with create_commissioning({"loop.rate_hz": 200}).open_axis({}) as session:
        clock = session.simulation.clock
        send_answer = partial(print, "Y", file=stdin_writer, flush=True)
        clock.schedule_at(clock.time_ns + 20_000_000, send_answer)
        confirm_motion(session, TerminalOperator(confirmed=False), "It will move.")


@pytest.mark.slow
def test_the_pulses_and_the_sweep_work_in_real_time(monkeypatch, feed_stdin):
    open_realtime_session = partial(commissioning_session.open_session, realtime=True)
    monkeypatch.setattr(commissioning_session, "open_session", open_realtime_session)
    commissioning = create_commissioning({"loop.priority": None, "simulator.drive.reversed": True})
    stdin_writer = feed_stdin(send_eof=False)
    with commissioning.open_axis({}) as session:
        threading.Timer(1.0, lambda: print("y", file=stdin_writer, flush=True)).start()
        confirm_motion(session, TerminalOperator(confirmed=False), "It will move.")
        assert session.connection.dropped_record_count == 0
    mechanics = run_identification(commissioning)
    assert mechanics.polarity == -1 and mechanics.mass_kg == pytest.approx(0.5, rel=0.2)
    frame = CoordinateFrame(1, 0.0, ZeroSource.NEW)
    plan = SweepPlan(frame, (-1, 13), (0, 12), (0.5, 11.5), mechanics, 6.0)
    result = run_sweep(commissioning, TerminalOperator(confirmed=True), plan)
    assert assess_model(load_bundled_model(), result.validation).evaluation.rmse_um < 2.4
