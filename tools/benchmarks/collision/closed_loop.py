"""Collision reactions and false alarms, measured in closed loop on the simulated rig."""

from pathlib import Path

import numpy as np

from controller.core.faults import Fault
from controller.scenarios.collision import (
    SettingsOverrides,
    open_simulated_session,
    run_random_moves,
    simulate_collision,
)
from controller.service.tick_arrays import TickArrays


def compare_reactions(
    model_path: Path, seeds: range, overrides: SettingsOverrides
) -> dict[str, dict[str, float]]:
    """Simulate a collision per seed with each reaction, and with collision detection off."""
    cases: dict[str, SettingsOverrides] = {
        "following_error_alone": {},
        "stop": {"collision.model": model_path},
        "back_off": {"collision.model": model_path, "collision.reaction": "back_off"},
    }
    result = {}
    for name, case in cases.items():
        runs = [simulate_collision(seed, {**overrides, **case}).compute_metrics() for seed in seeds]
        detected = [
            run for run in runs if run["fault"] == Fault.COLLISION.name and run["trip_ms"] > 0
        ]
        result[name] = {
            "runs": len(runs),
            "heard": len(detected),
            "most_ticks_to_brake": max((run["ticks_to_brake"] for run in detected), default=np.nan),
            **{
                key: float(np.median([run[key] for run in runs if run[key] is not None]))
                for key in ("trip_ms", "peak_force_n", "impulse_n_s")
            },
        }
    return result


def measure_false_alarms(model_path: Path, seed: int, duration_s: float) -> dict[str, float]:
    """Count the alarms during collision-free moves. The "warn" reaction keeps the axis running."""
    overrides = {"collision.model": model_path, "collision.reaction": "warn"}
    with open_simulated_session(seed, overrides) as session:
        ticks = run_random_moves(session, duration_s, np.random.default_rng([seed, 5]))
    scores, warned = TickArrays.from_ticks(
        ticks,
        "outputs.signals.collision_score",
        lambda tick: bool(tick.outputs.signals.warnings & Fault.COLLISION_HEARD.warning_bit),
    ).columns
    return {
        "normal_s": duration_s,
        "false_alarms": int((np.diff(warned, prepend=0) > 0).sum()),
        "highest_score": float(scores.max()),
    }
