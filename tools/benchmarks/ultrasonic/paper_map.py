"""The heat map of the paper scenario's errors, before and after correction."""

from pathlib import Path

from tools.benchmarks.ultrasonic import accuracy, scenarios
from tools.reports.ranging_heat_map import save_heat_map


def save_paper_map(path: Path, seed: int) -> None:
    scenario = scenarios.PAPER
    log = scenarios.simulate_log(scenario, seed)
    result = accuracy.run_method("default", accuracy.calibrate_array(scenario, log), log)
    included = log.scored & result.valid
    true_mm = log.true_mm[included]
    errors = (log.reading_mm[included] / true_mm - 1, result.corrected_mm[included] / true_mm - 1)
    title = "The paper scenario, simulated: error on products"
    save_heat_map(path, title, scenario.shape, included.nonzero()[1], errors)
