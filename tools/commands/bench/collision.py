"""The `bench collision` command."""

import itertools
from typing import Annotated, Any

import typer

from tools.benchmarks.targets import encode_targets
from tools.commands.bench._tables import print_metric_rows, print_targets
from tools.output import JsonFlag, print_json, print_note, track_progress

_TARGET_KEYS = ("what", "baseline", "measured", "target", "met")


def _format_label(name: str) -> str:
    return name.replace("_percent", ", %").replace("_", " ").capitalize()


def _print_rows(title: str, rows: dict[str, dict[str, Any]]) -> None:
    headings = {key: _format_label(key) for key in next(iter(rows.values()))}
    print_metric_rows(title, headings, ((_format_label(name), row) for name, row in rows.items()))


def _count_false_alarms(run_count: int, first_seed: int, low_rate: bool, as_json: bool) -> None:
    from tools.benchmarks.collision import false_alarms

    overrides = false_alarms.LOW_RATE_OVERRIDES if low_rate else {}
    runs, alarm_count, hours = [], 0, 0.0
    for run in itertools.islice(false_alarms.iter_runs(first_seed, overrides), run_count):
        runs.append(run._asdict())
        alarm_count += run.false_alarms
        hours += run.normal_s / 3600
        print_note(
            f"Seed {run.seed}: {run.level_db:+.1f} dB, {run.moves} moves in {run.normal_s:.1f} s, "
            f"{run.false_alarms} false alarms, highest score {run.highest_score:.2f}. "
            f"Total: {alarm_count} in {hours:.3f} h."
        )
    totals = {
        "false_alarms": alarm_count,
        "normal_hours": hours,
        "false_alarms_per_hour": alarm_count / hours,
    }
    if as_json:
        print_json({"simulated": True, "first_seed": first_seed, **totals, "runs": runs})
    else:
        _print_rows("Collision-free moves in closed loop (simulated)", {"default": totals})


def run_command(
    full: Annotated[
        bool,
        typer.Option("--full", help="Ten seeds and ten simulated hours; takes about 10 minutes."),
    ] = False,
    first_seed: Annotated[
        int, typer.Option(min=0, help="The first random seed. Development used 0 to 19.")
    ] = 100,
    false_alarm_runs: Annotated[
        int | None,
        typer.Option(
            min=1,
            help="Only count false alarms in closed loop, over this many runs of one simulated "
            "minute. To resume, give the next seed as --first-seed and add the counts.",
        ),
    ] = None,
    low_rate: Annotated[
        bool,
        typer.Option("--low-rate", help="Run --false-alarm-runs at 200 Hz, which is faster."),
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Score the collision detectors on simulated stages. Takes about a minute.

    Example: hallservo bench collision --full
    """
    if false_alarm_runs:
        if full:
            raise typer.BadParameter("--full cannot be combined with --false-alarm-runs")
        _count_false_alarms(false_alarm_runs, first_seed, low_rate, as_json)
        return
    if low_rate:
        raise typer.BadParameter("--low-rate requires --false-alarm-runs")
    from tools.benchmarks.collision import suite

    with track_progress("Simulating") as report_progress:
        metrics, targets = suite.run_benchmark(
            suite.FULL if full else suite.QUICK, first_seed, report_progress
        )
    if as_json:
        print_json({**metrics, "targets": encode_targets(targets, _TARGET_KEYS)})
        return
    _print_rows(
        "Accuracy on 0.5 s windows, in % (simulated)",
        {"published_on_a_real_stage": suite.PUBLISHED_ACCURACY, **metrics["windows"]},
    )
    streams = metrics["streams"]
    _print_rows(
        "Continuous runs with ramps and reversals, on held-out rigs (simulated)",
        {key: {name: row[key] for name, row in streams.items()} for key in streams["default"]},
    )
    _print_rows("Collisions in closed loop, medians (simulated)", metrics["closed_loop"])
    _print_rows(
        "Collision-free moves in closed loop (simulated)",
        {"default": metrics["closed_loop_normal"], **metrics["closed_loop_changed"]},
    )
    _print_rows("Cost, for three channels at 26.7 kHz", {"default": metrics["cost"]})
    quick_title = "Targets. This short run varies by 1 to 2 percentage points; use --full to verify"
    print_targets("Targets" if full else quick_title, targets)
