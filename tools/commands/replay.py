"""`hallservo replay`: runs a recording through the core and reports the differences."""

from pathlib import Path
from typing import Annotated, Any

import typer

from controller.errors import HallservoError
from controller.storage.output_paths import check_output_path
from tools.output import JsonFlag, print_json, print_note, print_table, track_progress

_MAX_LISTED_FIELDS = 15


def _print_replay_results(results: dict[str, Any]) -> None:
    if results["changes"]:
        print(f"With {'; '.join(results['changes'])}:")
    print(
        "{ticks} ticks ({duration_s:.1f} s) replayed at {times_real_time:.0f} × real time: "
        "{mismatches} mismatches. {snapshot_mismatches} of {snapshots} state snapshots "
        "differ.".format(**results)
    )
    if differences := list(results["differences"].items())[:_MAX_LISTED_FIELDS]:
        print_table(
            "Differences",
            ("Field", "First tick", "Count", "Largest difference"),
            ((name, *difference.values()) for name, difference in differences),
        )
    if results["recorded_faults"] or results["replayed_faults"]:
        for source in ("recorded", "replayed"):
            faults = results[f"{source}_faults"]
            descriptions = ["{fault} at tick {tick}".format(**fault) for fault in faults]
            print(f"Faults {source}: {', '.join(descriptions) or 'none'}.")
    for text in results["notes"]:
        print(text)


def run_command(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="A recording.")],
    config: Annotated[
        Path | None, typer.Option(metavar="FILE.yaml", help="Override the recorded configuration.")
    ] = None,
    model: Annotated[
        Path | None, typer.Option(metavar="FILE.onnx", help="Override the recorded position model.")
    ] = None,
    assignments: Annotated[
        list[str] | None,
        typer.Option("--set", metavar="KEY=VALUE", help="Override one setting. Repeatable."),
    ] = None,
    plot: Annotated[
        Path | None, typer.Option(metavar="FILE.png", help="Plot replayed and recorded signals.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Run a recording through the core again, and compare every output.

    Without overrides, a mismatch gives exit status 1. With overrides, it shows what would have been
    estimated, detected and commanded; the stage's response is not re-simulated.

    Example: hallservo replay run.mcap --set control.kp_n_per_mm=12
    """
    from controller.recording.reader import RecordingReader
    from controller.recording.replay import Replayer
    from controller.storage.files import check_no_overwrite

    overrides = list(assignments or [])
    if model:
        overrides.append(f"hall.model={model.absolute()}")
    replayer = Replayer(RecordingReader(file), config, overrides)
    comparison_plot = None
    if plot:
        from tools.reports.replay_plot import ReplayComparisonPlot

        check_no_overwrite([plot], [file, config, model])
        check_output_path(plot, ".png")
        comparison_plot = ReplayComparisonPlot()
    with track_progress("Replaying") as report_progress:
        results = replayer.run_replay(report_progress, comparison_plot)
    has_mismatch = results["mismatches"] or results["snapshot_mismatches"]
    passed = bool(config or overrides) or not has_mismatch
    if as_json:
        print_json({"ok": passed, **results})
    else:
        _print_replay_results(results)
    if plot and comparison_plot:
        comparison_plot.save_plot(plot, f"{file.name}, replayed")
        print_note(f"Plot: {plot}")
    if not passed:
        raise HallservoError(
            f"{file}: the replay differs from the recording. Replay it with the release and the "
            "models that recorded it."
        )
