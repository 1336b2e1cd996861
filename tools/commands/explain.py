"""`hallservo explain`: reports the root cause of a recorded fault."""

from contextlib import closing
from pathlib import Path
from typing import Annotated, Any

import typer

from controller.errors import HallservoError
from tools.option_checks import resolve_plot_path
from tools.options import AxisOption
from tools.output import JsonFlag, print_json, print_note, track_progress
from tools.running_axes import connect_running_axis


def _resolve_recording_path(file: Path | None, axis: str | None) -> Path:
    from controller.recording import retention

    if file is None:
        with closing(connect_running_axis(axis)) as client:
            file = Path(client.send_request("recordings")["folder"])
    elif not file.is_dir():
        return file
    for directory in (file, file / retention.RECORDINGS_DIRECTORY_NAME):
        if newest_path := retention.find_newest_recording(directory):
            return newest_path
    raise HallservoError(
        f"{file} contains no saved recording. Specify a file, or run `hallservo record`."
    )


def _replace_control_characters(line: str) -> str:
    """Prevent an untrusted recording from sending escape sequences to the terminal."""
    return "".join(character if character.isprintable() else " " for character in line)


def _format_explanation(results: dict[str, Any]) -> str:
    simulated = " (simulated)" * results["simulated"]
    rows = [("Recording", "{file}: axis {axis}".format(**results) + simulated)]
    if results["fault"]:
        rows += [
            ("When", results["time"] or "unknown"),
            ("First cause", "{fault}: {cause}".format(**results)),
        ]
        for index, text in enumerate(results["evidence"]):
            rows.append(("" if index else "Evidence", text))
        rows.append(("Remedy", results["remedy"]))
    else:
        rows.append(("Outcome", results["cause"]))
    rows += [("Warning", message) for message in results["warnings"].values()]
    if (fault_count := len(results["faults"])) > 1:
        rows.append(("Note", f"The file has {fault_count} faults. Select another with --fault."))
    rows += [("Note", text) for text in results["notes"]]
    lines = [f"{label:13}{text}" for label, text in rows]
    lines += ["", f"Seconds from the {'fault' if results['tick'] is not None else 'end'}:"]
    lines += ["{time_s:+11.3f}  {text}".format(**event) for event in results["timeline"]]
    return "\n".join(map(_replace_control_characters, lines))


def run_command(
    file: Annotated[
        Path | None,
        typer.Argument(
            metavar="[FILE]",
            help="A recording, or a directory to use its newest recording. "
            "Default: the running axis's newest.",
        ),
    ] = None,
    fault: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="Explain the file's Nth fault.")
    ] = None,
    plot: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="The plot's path. Default: ./NAME-explained.png, or no plot with --json.",
        ),
    ] = None,
    axis: AxisOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Report why an axis faulted: the first cause, evidence, remedy, a timeline and a plot.

    Example: hallservo explain run.mcap
    """
    if file and axis:
        raise typer.BadParameter("give FILE or --axis, not both")
    from controller.recording.reader import RecordingReader
    from controller.storage.files import check_no_overwrite
    from tools.reports.fault_report import explain_recording

    path = _resolve_recording_path(file, axis)
    recording = RecordingReader(path)
    check_no_overwrite([plot], [path])
    plot_path = resolve_plot_path(plot, Path(f"{path.stem}-explained.png"), as_json)
    with track_progress("Reading") as report_progress:
        explanation = explain_recording(recording, fault, report_progress)
    results = {"file": str(path), **explanation.results}
    if as_json:
        print_json(results)
    else:
        print(_format_explanation(results))
    if plot_path:
        from tools.reports.fault_plot import plot_fault_window
        from tools.reports.plotting import save_figure

        title = results["cause"] + " (simulated)" * results["simulated"]
        save_figure(plot_fault_window(explanation.window, results["fault"], title), plot_path)
        print_note(f"Plot: {plot_path}")
