"""The `bench recorder` command."""

from typing import Annotated

import typer

from tools.commands.bench._tables import print_metric_rows
from tools.option_checks import reject_nan
from tools.output import JsonFlag, print_json, track_progress

_LOOP_COLUMNS = {
    "ticks": "Ticks",
    "missed_ticks": "Missed",
    "dropped_records": "Dropped",
    "views": "Views",
    "missed_by_turn": "Missed per trial",
    "late_p99_us": "p99 latency, µs",
    "host_cpu_share": "Service CPU, cores",
}
_REPLAY_COLUMNS = {
    "ticks": "Ticks",
    "mismatches": "Mismatches",
    "times_real_time": "× real time",
    "memory_mb": "Memory, MB",
    "file_mb": "File, MB",
}


def run_command(
    trial_count: Annotated[
        int,
        typer.Option("--turns", min=1, max=100, help="Trials with the recorder, and without it."),
    ] = 4,
    duration_s: Annotated[
        float,
        typer.Option(
            "--seconds", min=2, max=600, callback=reject_nan, help="The duration of each trial."
        ),
    ] = 10.0,
    realtime: Annotated[
        bool, typer.Option("--priority/--no-priority", help="Request real-time priority.")
    ] = True,
    as_json: JsonFlag = False,
) -> None:
    """Count missed ticks with and without the recorder and three scope clients; time a replay.

    It runs on the simulated rig, needs an idle machine, and takes 3 minutes.

    Example: sudo hallservo bench recorder
    """
    from tools.benchmarks.recorder.suite import run_benchmark

    with track_progress("Measuring") as report_progress:
        metrics = run_benchmark(trial_count, duration_s, realtime, report_progress)
    if as_json:
        print_json(metrics)
        return
    print_metric_rows(
        "The recorder, a save, and three scope clients, one of them stalled (simulated)",
        _LOOP_COLUMNS,
        metrics["loop"].items(),
    )
    print_metric_rows(
        "Replay. The target is 10 × real time",
        _REPLAY_COLUMNS,
        metrics["replay"].items(),
        "Recording",
    )
