from pathlib import Path
from typing import Annotated

import typer

from tools.commands.ultrasonic._shared_options import FloorOption, GaugeOption, check_gauge
from tools.output import print_note, track_progress


def run_command(
    log: Annotated[
        Path, typer.Argument(metavar="LOG.csv", help="Columns frame, row, col and distance_mm.")
    ],
    floor_mm: FloorOption = None,
    learn_frames: Annotated[
        int | None, typer.Option(metavar="N", min=1, help="The first N frames are of the floor.")
    ] = None,
    gauge_mm: GaugeOption = None,
    learned: Annotated[
        Path | None,
        typer.Option(metavar="FILE", help="From `ultrasonic learn`. Replaces the three above."),
    ] = None,
    paper: Annotated[bool, typer.Option("--paper", help="Use the paper's method.")] = False,
    additive: Annotated[
        bool, typer.Option("--additive", help="Use the paper's method with its additive error.")
    ] = False,
    thinnest_mm: Annotated[
        float, typer.Option(help="A surface at least this high is always treated as a product.")
    ] = 25.0,
    heat_map: Annotated[
        Path | None,
        typer.Option(
            metavar="FILE.png",
            help="Plot each node's raw and corrected error: on products if the log has a column "
            "true_mm, otherwise on the floor.",
        ),
    ] = None,
) -> None:
    """Print the log's rows with corrected_mm and valid, as CSV.

    Rows may be in any order, and other columns are copied. A missed echo is empty, 0 or NaN. An
    invalid reading gets corrected_mm nan and valid 0, and does not change the exit status.

    Example: hallservo ultrasonic correct log.csv --floor-mm 1000 --learn-frames 100
    """
    from controller.errors import HallservoError
    from controller.storage.files import check_no_overwrite
    from controller.storage.output_paths import check_output_path
    from controller.storage.ranging_file import read_ranging_calibration
    from models.ranging.log_processing import (
        compute_log_calibration,
        correct_log,
        warm_up_corrector,
    )
    from models.ranging.methods import CorrectionMethodName, create_corrector, set_gains
    from models.ranging.plausibility import exclude_outlier_nodes, get_plausibility_error
    from tools.commands.ultrasonic._health_notes import print_unhealthy_nodes
    from tools.tables.ranging_log import read_ranging_log
    from tools.tables.ranging_output import print_corrected_log

    if not thinnest_mm > 0:
        raise typer.BadParameter("give a height above 0.", param_hint="--thinnest-mm")
    check_no_overwrite([heat_map], [log, learned])
    check_output_path(heat_map, ".png")
    method_name: CorrectionMethodName = (
        "paper_additive" if additive else "paper" if paper else "default"
    )
    if learned and floor_mm is learn_frames is gauge_mm is None:
        calibration, gains, origin = read_ranging_calibration(learned)
        calibration = exclude_outlier_nodes(calibration)
        if error_message := get_plausibility_error(calibration):
            raise HallservoError(f"{learned}: {error_message}.")
        readings = read_ranging_log(log, (calibration.shape, origin), with_truth=bool(heat_map))
        corrector = create_corrector(method_name, calibration, min_thickness_mm=thinnest_mm)
        set_gains(corrector, gains)
    elif floor_mm and learn_frames and not learned:
        check_gauge(gauge_mm, floor_mm)
        readings = read_ranging_log(log, with_truth=bool(heat_map))
        calibration = compute_log_calibration(readings, str(log), floor_mm, learn_frames, gauge_mm)
        corrector = warm_up_corrector(readings, calibration, learn_frames, method_name, thinnest_mm)
    else:
        raise typer.BadParameter("give both --floor-mm and --learn-frames, or --learned alone.")

    with track_progress("Correcting") as report_progress:
        corrected_mm = correct_log(readings, corrector, report_progress)
    if heat_map:
        from tools.reports.ranging_heat_map import save_log_heat_map

        save_log_heat_map(heat_map, readings, corrected_mm, calibration.floor_mm, thinnest_mm)
    print_corrected_log(readings, corrected_mm)
    if invalid_count := int((corrected_mm != corrected_mm).sum()):
        print_note(f"{invalid_count:,} of {len(corrected_mm):,} readings are invalid.")
    print_unhealthy_nodes(readings, corrector)
