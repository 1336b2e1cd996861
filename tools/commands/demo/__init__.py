"""The `demo` command, which is also the group of the other demos."""

from pathlib import Path
from typing import Annotated

import typer

from controller.storage.files import check_no_overwrite
from tools.option_checks import check_recording_output, list_explicit_options, resolve_plot_path
from tools.options import RecordOption
from tools.output import JsonFlag, print_json, print_note, print_table

_DEFAULT_PLOT = Path("hallservo-demo.png")


def run_command(
    context: typer.Context,
    paper: Annotated[
        bool, typer.Option("--paper", help="The published method: 200 Hz, plain PID.")
    ] = False,
    eds: Annotated[
        Path | None, typer.Option(help="An EDS or DCF to load into the simulated drive.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The random seed of the noise.")] = 0,
    plot: Annotated[
        Path | None, typer.Option(help=f"Plot file; without --json, {_DEFAULT_PLOT}.")
    ] = None,
    record: RecordOption = None,
    as_json: JsonFlag = False,
) -> None:
    """Track the Hall paper's sine on the simulated rig, through the real drivers.

    Example: hallservo demo --json
    """
    if subcommand := context.invoked_subcommand:
        if options := list_explicit_options(context):
            raise typer.BadParameter(
                f"`demo {subcommand}` would ignore {', '.join(options)}. Put its options after "
                f"`{subcommand}`: `hallservo demo {subcommand} --help` lists them."
            )
        return
    check_no_overwrite([plot, record], [eds])
    check_recording_output(record)
    plot_path = resolve_plot_path(plot, _DEFAULT_PLOT, as_json)
    from controller.config.dotted_keys import apply_overrides
    from controller.scenarios.reference_rig import build_paper_settings, load_reference_settings
    from controller.scenarios.sine_tracking import PUBLISHED_MEAN_UM, track_sine
    from controller.scenarios.vendor_drive import configure_vendor_drive
    from controller.service.recorder import create_recording_hook
    from models.position.model import load_bundled_model
    from tools.reports.demo_plots import plot_tracking
    from tools.reports.plotting import save_figure

    settings = build_paper_settings() if paper else load_reference_settings()
    if eds:
        settings = configure_vendor_drive(settings, eds)
    print_note("Tracking a 0.2 Hz sine of 6 ± 4 mm on the simulated rig...")
    settings = apply_overrides(settings, {"simulator.seed": seed})
    model = load_bundled_model(paper)
    trace = track_sine(settings, model, prepare=create_recording_hook(record, "demo"))
    if record:
        print_note(f"Recording: {record}")
    metrics = trace.compute_metrics()
    if as_json:
        print_json({**metrics, "simulated": True})
    else:
        rows = [
            ("Loop rate, Hz", metrics["rate_hz"], 200),
            ("Mean tracking error, µm", metrics["tracking_mean_um"], PUBLISHED_MEAN_UM["hall"]),
            ("Peak tracking error, µm", metrics["tracking_peak_um"], None),
            ("Position RMSE, µm", metrics["position_rmse_um"], 2.4),
        ]
        print_table(
            "Against the true position", ("", "Simulated", "Published, on a real stage"), rows
        )
    if plot_path:
        save_figure(plot_tracking(trace, "The paper's sine (simulated)"), plot_path)
        print_note(f"Plot: {plot_path}")
