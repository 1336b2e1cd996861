import itertools

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis.stateful import run_state_machine_as_test

from controller.core.control.trajectory import TrajectoryGenerator
from tests.scenarios.legal_use.observed_axis import ObservedAxis
from tests.scenarios.legal_use.oracle import ViolationError
from tests.scenarios.legal_use.state_machine import LegalUse

# Shrinking would rerun the simulation hundreds of times. A failure prints its steps regardless.
SEARCH_SETTINGS = settings(
    max_examples=4,
    stateful_step_count=60,
    phases=[Phase.generate],
    suppress_health_check=list(HealthCheck),
    report_multiple_bugs=False,
)


def run_commands(min_command_count, first_seed):
    end_count = ObservedAxis.command_count + min_command_count
    for seed_value in itertools.count(first_seed):
        run_state_machine_as_test(seed(seed_value)(LegalUse), settings=SEARCH_SETTINGS)
        if ObservedAxis.command_count >= end_count:
            return


def test_legal_commands_cause_no_violation():
    run_commands(500, first_seed=0)


@pytest.mark.slow
@pytest.mark.parametrize("batch_index", range(1, 21))
def test_one_hundred_thousand_legal_commands_cause_no_violation(batch_index):
    run_commands(5000, first_seed=1000 * batch_index)


def remove_limit_enforcement(monkeypatch):
    """A reversal decelerates at the profile acceleration, wherever that ends."""
    plan_move = TrajectoryGenerator.plan_move

    def plan_unbounded_move(self, now_ns, target_mm, profile):
        start = self.sample_setpoint(now_ns)
        if (target_mm - start.position_mm) * start.velocity_mm_s < 0:
            profile = profile._replace(deceleration_mm_s2=profile.acceleration_mm_s2)
        plan_move(self, now_ns, target_mm, profile)

    monkeypatch.setattr(TrajectoryGenerator, "plan_move", plan_unbounded_move)
    monkeypatch.setattr(TrajectoryGenerator, "_ends_within_bound", lambda *_: True)


def remove_stop_steepening(monkeypatch):
    monkeypatch.setattr(TrajectoryGenerator, "steepen_stop", lambda *_: None)


def remove_reversal_prevention(monkeypatch):
    monkeypatch.setattr(TrajectoryGenerator, "_prevent_reversal", lambda _, start, __: start)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("remove_protection", "expected_violation"),
    [
        (remove_limit_enforcement, "past a limit|unrequested motion"),
        (remove_stop_steepening, "unrequested motion"),
        (remove_reversal_prevention, "unrequested motion"),
    ],
)
def test_the_search_finds_each_removed_protection(
    monkeypatch, remove_protection, expected_violation
):
    """The same seeds give no violation in the first batch above."""
    remove_protection(monkeypatch)
    with pytest.raises(ViolationError, match=expected_violation) as violation:
        run_commands(5000, first_seed=1000)
    print(violation.value)
