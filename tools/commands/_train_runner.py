"""Runs `hallservo train`: reads a sweep, trains and assesses a model, and writes it."""

from pathlib import Path

from controller.errors import HallservoError
from controller.storage.files import check_no_overwrite, write_atomic
from controller.storage.output_paths import check_output_path
from models.errors import DataError
from models.position.training.assessment import assess_model
from models.position.training.trainer import train_from_sweep
from tools.output import print_json, print_note, track_progress
from tools.tables.sweep_csv import read_sweep


def run_training(
    sweep_path: Path,
    output_path: Path,
    paper: bool,
    node_count: int | None,
    validation_path: Path | None,
    report_path: Path | None,
    as_json: bool,
) -> None:
    check_no_overwrite([output_path, report_path], [sweep_path, validation_path])
    check_output_path(output_path, ".onnx")
    check_output_path(report_path, ".html", ".htm")
    sweep = read_sweep(sweep_path)
    validation = read_sweep(validation_path) if validation_path else None
    if skipped := sweep.skipped_lines:
        print_note(
            f"{sweep_path}:{skipped[0]}: skipped this row and {len(skipped) - 1} more "
            "with empty cells."
        )
    try:
        with track_progress("Training") as report_progress:
            model = train_from_sweep(sweep, paper, node_count, report_progress)
    except DataError as error:
        raise DataError(f"{sweep_path}: {error}") from None
    assessment = assess_model(model, validation or sweep)
    if report_path:
        # Imported here because matplotlib is slow to import.
        from tools.reports.calibration_report import write_calibration_report

        write_calibration_report(report_path, model, sweep, assessment, validation is not None)
    summary = (
        f"{assessment.evaluation.rmse_um:.2f} µm rms on {validation_path or 'the training sweep'}, "
        f"with {assessment.evaluation.valid_percent:.1f}% of its rows valid."
    )
    is_unusable = assessment.verdict == "unusable"
    # The published method is a baseline, so its model is written regardless of the verdict.
    is_written = paper or not is_unusable
    if is_written:
        write_atomic(output_path, model.content)
    if as_json:
        summary_fields = {
            "model": output_path if is_written else None,
            "channels": model.channel_count,
            "unused": model.unused_sensors,
            "range_mm": model.range_mm,
            "components": model.component_count,
            "nodes": model.node_count,
            "simulated": model.simulated,
        }
        print_json({**summary_fields, **assessment.get_metrics()})
    elif not is_unusable:
        print(
            f"Wrote {output_path}: {model.channel_count} sensors, {model.range_mm[0]:g} to "
            f"{model.range_mm[1]:g} mm, {model.component_count} components, "
            f"{model.node_count} nodes."
        )
        print(f"Verdict: {assessment.verdict}. {summary}", *assessment.advice, sep="\n")
    if is_unusable:
        outcome = f"was written to {output_path} as a baseline" if is_written else "was not written"
        headline = f"{sweep_path}: the model is unusable, and {outcome}: {summary}"
        raise HallservoError("\n".join([headline, *assessment.advice]))
