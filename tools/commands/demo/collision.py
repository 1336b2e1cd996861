"""The `demo collision` command."""

from pathlib import Path
from typing import Annotated

import typer

from tools.option_checks import resolve_plot_path
from tools.output import JsonFlag, print_json, print_note, print_table

_DEFAULT_PLOT = Path("hallservo-collision.png")
_TRAINING_S = 30.0


def run_command(
    back_off: Annotated[bool, typer.Option("--back-off", help="Back off after the stop.")] = False,
    seed: Annotated[
        int, typer.Option(min=0, help="The random seed of the noise and the impact.")
    ] = 0,
    plot: Annotated[
        Path | None, typer.Option(help=f"Plot file; without --json, {_DEFAULT_PLOT}.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train on the simulated axis's normal vibration, then drive it into an obstacle.

    Example: hallservo demo collision --back-off
    """
    plot_path = resolve_plot_path(plot, _DEFAULT_PLOT, as_json)
    from controller.scenarios.collision import SPEED_MM_S, simulate_collision, train_temporary_model
    from tools.reports.demo_plots import plot_collision
    from tools.reports.plotting import save_figure

    print_note(f"Training on {_TRAINING_S:.0f} s of collision-free moves on the simulated rig...")
    with train_temporary_model(seed, _TRAINING_S, {}) as model_path:
        reaction = "back_off" if back_off else "stop"
        overrides = {"collision.model": model_path, "collision.reaction": reaction}
        with_detection = simulate_collision(seed, overrides)
    without_detection = simulate_collision(seed, {})
    metrics, baseline = with_detection.compute_metrics(), without_detection.compute_metrics()
    if as_json:
        print_json({**metrics, "following_error_alone": baseline, "simulated": True})
    else:
        labels = {
            "fault": "Fault",
            "trip_ms": "From contact to the fault, ms",
            "ticks_to_brake": "From the fault to braking, ticks",
            "peak_force_n": "Peak contact force, N",
            "impulse_n_s": "Impulse until the motor is off, N s",
        }
        print_table(
            f"An obstacle at {SPEED_MM_S:.0f} mm/s (simulated)",
            ("", "Collision detection", "Following error alone"),
            ((label, metrics[key], baseline[key]) for key, label in labels.items()),
        )
    if plot_path:
        save_figure(plot_collision(with_detection, without_detection), plot_path)
        print_note(f"Plot: {plot_path}")
