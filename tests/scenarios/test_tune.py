"""End-to-end tests of `hallservo tune` on simulated stages."""

import io
import json

import pytest

from controller.commissioning.tuning import gains_file
from controller.commissioning.tuning.gains import convert_to_feedback
from controller.commissioning.tuning.plan import TuningPlan
from controller.commissioning.tuning.procedure import tune_axis
from controller.config.dotted_keys import apply_overrides
from controller.config.loader import load_config
from controller.core.control_settings import ControlSettings
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from drivers.canopen_stack.cia402 import POWERED_STATES
from models.control.linear_model import compute_margins
from tests.scenarios.harness import SETTINGS, get_reference_model
from tools.benchmarks.tracking.stages import build_true_plant, evaluate_tuned_stage

RIG_YAML = """\
rig: simulator
loop: {rate_hz: 250}  # my own comment
control: {kd_n_s_per_mm: 0.02}
simulator:
  stage: {mass_kg: 1.3, friction_n: 0.3, load_n: -0.1, start_mm: 8}
  drive: {reversed: true}
"""
FAST_OVERRIDES = {"loop.rate_hz": 500.0, "control": ControlSettings()}


def run_tune(overrides, sessions=None, on_tick=None, **options):
    settings = apply_overrides(SETTINGS, {**FAST_OVERRIDES, **overrides})

    def prepare_session(session):
        if sessions is not None:
            sessions.append(session)
        if on_tick:
            session.connection.add_subscriber(
                TickRecord, lambda tick: on_tick(session.simulation, tick)
            )

    model = get_reference_model()
    plan = TuningPlan.from_settings(settings, model.range_mm)
    return tune_axis(settings, model, plan, prepare=prepare_session, **options)


def test_tune_identifies_a_reversed_stage_and_does_not_modify_the_config(cli, tmp_path):
    (path := tmp_path / "rig.yaml").write_text(RIG_YAML)
    result = cli("tune", "rig.yaml", "--yes", "--json")
    actual = json.loads(result.stdout)
    assert (result.exit_code, actual["ok"]) == (1, False)
    assert "does not meet the margins" in result.stderr
    stage = [actual["stage"][key] for key in ("mass_kg", "friction_n", "load_n", "delay_s")]
    assert stage == pytest.approx([1.3, 0.3, -0.1, 0.00416], rel=0.06)
    assert actual["stage_time_s"] < 60 and not actual["stage"]["resonances"]
    assert path.read_text() == RIG_YAML
    assert actual["hidden_keys"] == ["control.kd_n_s_per_mm"]
    assert (tmp_path / "rig.gains.png").read_bytes().startswith(b"\x89PNG")

    path.write_text(RIG_YAML.replace("control: {kd_n_s_per_mm: 0.02}\n", ""))
    settings = load_config(path).settings
    assert settings.drive.reversed
    margins = compute_margins(build_true_plant(settings), convert_to_feedback(settings.control))
    assert margins.stable and margins.gain_db >= 6 and margins.phase_deg >= 35


def test_nothing_moves_without_confirmation(cli, tmp_path, monkeypatch):
    class InteractiveStdin(io.StringIO):
        def isatty(self):
            return True

    monkeypatch.setattr("sys.stdin", InteractiveStdin("\n"))
    assert cli("tune", "--sim").exit_code == 1
    assert not list(tmp_path.glob("*.gains.*"))


def test_simulated_gains_go_neither_into_the_package_nor_to_a_real_rig(tmp_path):
    (real_config := tmp_path / "rig.yaml").write_text("loop: {rate_hz: 500}\n")
    for path in (SIMULATOR_CONFIG_PATH, real_config):
        gains_path = gains_file.resolve_gains_path(load_config(path, simulate=True))
        assert gains_path == gains_file.SIMULATED_GAINS_PATH
    assert gains_file.resolve_gains_path(load_config(real_config)) == tmp_path / "rig.gains.yaml"


def test_the_gains_never_overwrite_the_configuration(tmp_path):
    (path := tmp_path / "rig.yaml").write_text("files: {gains: rig.yaml}\n")
    with pytest.raises(HallservoError, match="would overwrite"):
        gains_file.resolve_gains_path(load_config(path))


@pytest.mark.parametrize(
    ("overrides", "expected_message"),
    [
        ({"simulator.stage.load_n": -0.45, "simulator.stage.start_mm": 3.0}, "holding_brake"),
        ({"simulator.stage.load_n": -2.0}, "holding_brake"),
        pytest.param({"simulator.stage.friction_n": 9.0}, "does not slide", marks=pytest.mark.slow),
    ],
)
def test_a_stage_that_would_fall_or_cannot_move_is_rejected(overrides, expected_message):
    sessions = []
    with pytest.raises(HallservoError, match=expected_message):
        run_tune(overrides, sessions)
    assert sessions[-1].simulation.drive.state not in POWERED_STATES


@pytest.mark.parametrize("exception_type", [HallservoError, KeyboardInterrupt])
def test_a_fault_or_ctrl_c_in_mid_motion_leaves_the_stage_disabled_and_at_rest(exception_type):
    sessions, injected = [], []

    def inject_fault(simulation, tick):
        if abs(tick.outputs.signals.demand_mm_s) > 5 and not injected:
            injected.append(True)
            if exception_type is KeyboardInterrupt:
                raise KeyboardInterrupt
            simulation.drive.trigger_fault(0x2310)

    with pytest.raises(exception_type):
        run_tune({"simulator.stage.friction_n": 0.1}, sessions, inject_fault)
    simulation = sessions[-1].simulation
    simulation.clock.time_ns += 100_000_000
    assert simulation.drive.state not in POWERED_STATES and abs(simulation.stage.velocity_mm_s) < 1


@pytest.mark.slow
def test_a_load_above_friction_is_accepted_with_a_holding_brake():
    def simulate_brake(simulation, _):
        simulation.stage.advance_time()
        simulation.stage.disturbance_n = -1.0 if simulation.drive.state in POWERED_STATES else 0.0

    initial_control = ControlSettings(load_n=-0.8, holding_brake=True)
    actual = run_tune({"control": initial_control}, on_tick=simulate_brake).identification.control
    assert (actual.load_n, actual.friction_n) == pytest.approx((-1.0, 0.4), abs=0.02)


@pytest.mark.slow
def test_tune_works_in_real_time_too():
    mechanics = run_tune({"loop.priority": None}, realtime=True).identification.mechanics
    assert (mechanics.mass_kg, mechanics.friction_n) == pytest.approx((0.5, 0.4), rel=0.05)


@pytest.mark.slow
def test_the_default_gains_match_the_tuning_result():
    actual = run_tune({"loop.rate_hz": 1000.0}).identification.control
    plant = build_true_plant(SETTINGS)
    tuned, default = (
        compute_margins(plant, convert_to_feedback(control))
        for control in (actual, SETTINGS.control)
    )
    assert tuned == pytest.approx(default, rel=0.1)
    assert actual.friction_n == pytest.approx(SETTINGS.control.friction_n, rel=0.02)


@pytest.mark.slow
def test_a_random_stage_with_a_resonance_meets_the_targets_after_tune_alone():
    row = evaluate_tuned_stage(3, get_reference_model())
    assert row["gain_db"] >= 6 and row["phase_deg"] >= 35 and row["bears_mass_change"]
    assert row["mean_um"] <= 1.5
