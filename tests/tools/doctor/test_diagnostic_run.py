"""Tests `doctor` on a fake board with a simulated rig."""

import json
from contextlib import ExitStack
from dataclasses import replace

import pytest

from controller.commissioning.diagnostics import loop_timing
from controller.commissioning.diagnostics.loop_rate import LoopRate, find_max_rate
from controller.commissioning.diagnostics.loop_timing import TickTimeProfile
from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config
from controller.config.settings import Settings
from controller.scenarios import step_timing
from controller.service.instance_lock import acquire_drive_lock
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.cia402 import PowerState
from tests.tools.doctor.fake_board import DoctorFixture, create_healthy_board
from tests.tools.doctor.fault_cases import FAULT_CASES, SAMPLING_ENABLED
from tools.doctor import diagnostic_run, system_checks, timing_checks
from tools.doctor.check_result import CheckResult, filter_failures

check_onnxruntime = system_checks.check_onnxruntime
FAST_BOARD_PROFILE = TickTimeProfile(20, 230, 200, 20, 1000, 3000, 0)


@pytest.fixture(autouse=True)
def stub_slow_checks(monkeypatch):
    """Stub the onnxruntime child process and the measurements that depend on CPU speed."""
    monkeypatch.setattr(
        system_checks, "check_onnxruntime", lambda: CheckResult("onnxruntime", "ok", "")
    )
    monkeypatch.setattr(loop_timing, "_WARM_UP_S", 0.02)
    monkeypatch.setattr(step_timing, "measure_moving_step_us", lambda: 0.0)
    monkeypatch.setattr(loop_timing, "measure_tick_profile", lambda *_: FAST_BOARD_PROFILE)
    monkeypatch.setattr(loop_timing, "open_session", wrap_with_simulator(loop_timing.open_session))


def wrap_with_simulator(open_session):
    """Run the loop on the given simulation, although the configuration is for a real rig."""

    def open_simulated_session(settings, *args, **kwargs):
        return open_session(replace(settings, rig="simulator"), *args, **kwargs)

    return open_simulated_session


@pytest.mark.parametrize(
    ("check", "status", "expected_message", "inject", "config_sections", "rig_overrides"),
    FAULT_CASES,
)
def test_doctor_reports_the_root_cause_first(
    tmp_path, monkeypatch, check, status, expected_message, inject, config_sections, rig_overrides
):
    if check == "loop":
        monkeypatch.setattr(loop_timing, "_WARM_UP_S", 0.25)
    fixture = DoctorFixture.create_in_directory(tmp_path, config_sections, rig_overrides)
    if inject:
        inject(fixture)
    results = fixture.run_diagnostics().results
    matching_results = [
        result for result in results if (result.check, result.status) == (check, status)
    ]
    assert matching_results, results
    assert expected_message in f"{matching_results[0].found} {matching_results[0].remedy}"
    assert filter_failures(results)[:1] == matching_results[:1] * (status == "fail")
    assert fixture.simulation.stage.motor_n == 0


@pytest.mark.parametrize(
    ("adc", "gap_mm", "start_mm", "seed"),
    [("ads8688", 1.905, 0.0, 1), ("ad7689", 3.81, 12.5, 2), ("mcp3208", 5.715, 4.0, 3)],
)
def test_a_healthy_new_rig_passes_and_is_never_enabled(tmp_path, adc, gap_mm, start_mm, seed):
    rig_overrides = {
        "simulator.sensors.gap_mm": gap_mm,
        "simulator.sensors.imperfect": True,
        "simulator.stage.start_mm": start_mm,
        "simulator.seed": seed,
    }
    fixture = DoctorFixture.create_in_directory(
        tmp_path, {"hall": {"adc": adc}} | SAMPLING_ENABLED, rig_overrides
    )
    states = set()
    fixture.simulation.can_buses["can0"].listeners.append(
        lambda _: states.add(fixture.simulation.drive.state)
    )
    diagnostics = fixture.run_diagnostics()
    flagged_checks = {result.check for result in diagnostics.results if result.status != "ok"}
    assert flagged_checks == {"model", "gains"}
    assert diagnostics.timing["proposed"] == {"rate_hz": 1000, "scans_per_tick": 2}
    assert states == {PowerState.FAULT, PowerState.SWITCH_ON_DISABLED}
    # The cable force alone moves the stage within the presliding range.
    assert fixture.simulation.stage.position_mm == pytest.approx(start_mm, abs=0.05)


def test_an_externally_enabled_drive_is_only_read(tmp_path):
    fixture = DoctorFixture.create_in_directory(tmp_path)
    fixture.simulation.drive.state = PowerState.OPERATION_ENABLED
    failures = filter_failures(fixture.run_diagnostics().results)
    assert "Another program has enabled the drive" in failures[0].found
    assert fixture.simulation.drive.state in p402.POWERED_STATES


def test_the_devices_of_a_running_axis_are_not_opened(tmp_path):
    fixture = DoctorFixture.create_in_directory(tmp_path)
    with ExitStack() as exit_stack:
        acquire_drive_lock(load_config(fixture.config_path).settings, exit_stack)
        assert "already running" in filter_failures(fixture.run_diagnostics().results)[0].found
    assert fixture.simulation.clock.time_ns == 0


def test_other_nodes_on_a_shared_bus_are_not_queried(tmp_path):
    fixture = DoctorFixture.create_in_directory(
        tmp_path, {"master": {"interface": "can0"}}, {"drive.node_id": 5}
    )
    sent_ids = set()
    fixture.simulation.can_buses["can0"].listeners.append(lambda frame: sent_ids.add(frame[0]))
    assert "its node id" in filter_failures(fixture.run_diagnostics().results)[0].found
    assert {can_id for can_id in sent_ids if can_id < 0x700} == {0x600 + 77}


def test_an_import_that_crashes_its_process_is_a_failed_check(tmp_path, monkeypatch):
    (tmp_path / "onnxruntime.py").write_text("import os; os.kill(os.getpid(), 4)")
    monkeypatch.setenv("PYTHONPATH", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(system_checks, "check_onnxruntime", check_onnxruntime)
    diagnostics = DoctorFixture.create_in_directory(tmp_path).run_diagnostics()
    assert "Illegal instruction" in filter_failures(diagnostics.results)[0].found
    assert diagnostics.timing is None


@pytest.mark.parametrize(
    ("profile", "status", "proposed"),
    [
        (FAST_BOARD_PROFILE, "ok", LoopRate(1000, 2)),
        (replace(FAST_BOARD_PROFILE, compute_us=500), "fail", LoopRate(1000, 1)),
        (replace(FAST_BOARD_PROFILE, compute_us=900), "fail", LoopRate(500, 2)),
        (replace(FAST_BOARD_PROFILE, missed=100), "fail", LoopRate(500, 2)),
        (replace(FAST_BOARD_PROFILE, longest_gap_us=14_000), "fail", LoopRate(200, 2)),
        (replace(FAST_BOARD_PROFILE, longest_gap_us=50_000), "fail", None),
    ],
)
def test_the_proposed_rate_is_the_highest_sustainable_one(profile, status, proposed):
    assert find_max_rate(Settings(), profile) == proposed
    (result,) = timing_checks.check_timing(Settings(), profile)
    assert result.status == status


def test_a_board_that_sustains_no_rate_fails_on_the_simulated_rig_too():
    profile = replace(FAST_BOARD_PROFILE, longest_gap_us=50_000)
    (result,) = timing_checks.check_timing(Settings(rig="simulator"), profile)
    assert result.status == "fail"


def test_the_proposed_rate_does_not_overload_the_bus():
    slow_bus = apply_overrides(Settings(), {"drive.bitrate": 250_000, "loop.rate_hz": 200})
    assert find_max_rate(slow_bus, FAST_BOARD_PROFILE) == LoopRate(500, 2)


def test_a_board_without_spi_fails_and_is_reported_in_json(cli, tmp_path, monkeypatch):
    board = create_healthy_board(tmp_path)
    for name in board.list_paths("dev/spidev*"):
        board.resolve_path(name).unlink()
    monkeypatch.setattr("tools.doctor.board.Board", lambda: board)
    monkeypatch.setattr(diagnostic_run.DiagnosticRun, "_check_rig", lambda *_: None)
    result = cli("doctor", "--json")
    report = json.loads(result.stdout)
    assert (result.exit_code, report["ok"]) == (1, False)
    assert [entry["check"] for entry in report["checks"] if entry["status"] == "fail"] == ["SPI"]
