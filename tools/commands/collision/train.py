from pathlib import Path
from typing import Annotated

import typer

from controller.errors import HallservoError
from tools.commands.collision import ColumnOption, RateOption
from tools.output import JsonFlag, print_json, print_table, track_progress


def run_command(
    directory: Annotated[
        Path, typer.Argument(metavar="DIR", help="Has a subdirectory for each label: normal, x, y.")
    ],
    output: Annotated[Path, typer.Option("--output", "-o", help="The model to write.")],
    paper: Annotated[bool, typer.Option("--paper", help="Use the published method.")] = False,
    false_alarms_per_hour: Annotated[
        float, typer.Option(min=0.001, max=100, help="The target rate that sets the thresholds.")
    ] = 0.3,
    rate_hz: RateOption = None,
    column: ColumnOption = None,
    report: Annotated[
        Path | None, typer.Option(help="The report to write. Default: beside the model.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Train a collision model on WAV or CSV recordings of a stage's vibration.

    Normal recordings are enough to detect collisions. Recorded collisions identify the axis.

    Example: hallservo collision train recordings -o collision.json
    """
    from controller.storage.files import write_atomic
    from models.collision.model_file import TrainedCollisionModel, encode_model
    from models.collision.paper_training import train_paper_model
    from models.collision.training import train_model
    from models.errors import DataError
    from tools.reports.collision_training import CollisionTrainingReport
    from tools.tables.vibration_dataset import read_dataset
    from tools.tables.vibration_recordings import get_motion_path

    if not false_alarms_per_hour > 0:
        raise typer.BadParameter("--false-alarms-per-hour must be a number above 0")
    report = report or output.parent / f"{output.stem}.report.html"
    with track_progress("Training") as report_progress:
        dataset = read_dataset(
            directory, rate_hz, column or [], lambda fraction: report_progress(fraction / 2)
        )
        motion_paths = [get_motion_path(path) for path in dataset.paths]
        input_paths = {path.resolve() for path in [*dataset.paths, *motion_paths]}
        if len({output.resolve(), report.resolve()} - input_paths) < 2:
            raise HallservoError(
                f"{output} or {report} would overwrite another file of this run. Rename it."
            )
        try:
            model, predictions = (
                train_paper_model(dataset.segments)
                if paper
                else train_model(dataset.segments, false_alarms_per_hour)
            )
        except DataError as error:
            raise HallservoError(f"{directory}: {error}") from None
        report_progress(0.8)
        trained = TrainedCollisionModel(model, dataset.rate_known)
        write_atomic(output, encode_model(trained))
        training_report = CollisionTrainingReport(trained, dataset.segments, predictions)
        training_report.build_page().save_html(report)
    if as_json:
        print_json({**training_report.compute_metrics(), "model": output, "report": report})
        return
    for table in training_report.build_tables():
        print_table(*table)
    print(*training_report.build_notes(), f"Wrote {output} and {report}.", sep="\n")
