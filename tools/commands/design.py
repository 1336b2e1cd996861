"""The `hallservo design` command."""

from pathlib import Path
from typing import Annotated, Any

import typer

from controller.storage.output_paths import check_output_path
from tools.option_checks import list_explicit_options
from tools.output import JsonFlag, print_json, print_note, print_table

_LABELS = {
    "gap_mm": "Gap, mm",
    "pitch_mm": "Pitch, mm",
    "first_mm": "First sensor, mm",
    "unique": "Unambiguous at every position",
    "peak_field_mt": "Peak field, mT",
    "saturated_percent": "Saturated readings, %",
    "bound_rms_um": "Bound, rms, µm",
    "bound_worst_um": "Bound, maximum, µm",
    "drift_bound_rms_um": "With drift unknown, rms, µm",
    "drift_bound_worst_um": "With drift unknown, maximum, µm",
}


def _create_option(low: float, high: float, help_text: str) -> Any:
    """Return an option that accepts values from `low` to `high`."""

    def check_range(value: float | None) -> float | None:
        # Typer's min and max accept NaN.
        if value is not None and not low <= value <= high:
            raise typer.BadParameter(f"must be a number from {low:g} to {high:g}.")
        return value

    return typer.Option(help=help_text, callback=check_range)


def run_command(
    context: typer.Context,
    stroke_mm: Annotated[float, _create_option(1, 2000, "The travel to measure.")] = 12.0,
    sensors: Annotated[int, typer.Option(min=2, max=64, help="Sensor count of the array.")] = 9,
    pitch_mm: Annotated[float, _create_option(0.1, 500, "Distance between sensors.")] = 4.09,
    gap_mm: Annotated[
        float, _create_option(0, 200, "Distance from the pole face to the sensor packages.")
    ] = 3.81,
    first_mm: Annotated[
        float | None,
        _create_option(-2000, 2000, "First sensor's position. By default, the array is centred."),
    ] = None,
    width_mm: Annotated[float, _create_option(0.1, 500, "Magnet size along the motion.")] = 12.7,
    length_mm: Annotated[float, _create_option(0.1, 500, "Magnet size across the motion.")] = 12.7,
    thickness_mm: Annotated[float, _create_option(0.1, 500, "Magnet size, pole to pole.")] = 6.35,
    polarisation_t: Annotated[float, _create_option(-2, 2, "The magnet's remanence.")] = 1.103,
    noise_mt: Annotated[float, _create_option(1e-4, 10, "Noise of one sample, rms.")] = 0.051,
    least_gap_mm: Annotated[float, _create_option(0, 200, "Minimum gap to propose.")] = 1.0,
    least_pitch_mm: Annotated[float, _create_option(0.1, 500, "Minimum pitch to propose.")] = 3.0,
    studies: Annotated[
        bool, typer.Option("--studies", help="Plot the Hall paper's parametric studies instead.")
    ] = False,
    plot: Annotated[Path, typer.Option(help="Output path of the plot.")] = Path("design.png"),
    as_json: JsonFlag = False,
) -> None:
    """Predict the accuracy of a magnet and a sensor array, and propose a gap and a pitch.

    Example: hallservo design --stroke-mm 100 --sensors 32
    """
    if studies and (options := list_explicit_options(context, ("studies", "plot", "as_json"))):
        raise typer.BadParameter(
            f"--studies uses the paper's layouts, and would ignore {', '.join(options)}"
        )
    check_output_path(plot, ".png")
    from models.position.layout_design.design import LayoutDesign, optimize_layout
    from models.position.layout_design.studies import compute_study_metrics
    from models.position.magnet import Magnet
    from tools.reports.layout_plot import plot_design
    from tools.reports.layout_studies import plot_studies
    from tools.reports.plotting import save_figure

    if studies:
        save_figure(plot_studies(), plot)
        if as_json:
            print_json(compute_study_metrics())
    else:
        magnet = Magnet(width_mm, length_mm, thickness_mm, polarisation_t)
        design = LayoutDesign(magnet, stroke_mm, sensors, pitch_mm, gap_mm, noise_mt, first_mm)
        proposal = optimize_layout(design, least_gap_mm, least_pitch_mm)
        save_figure(plot_design(design, proposal), plot)
        given_metrics = design.compute_metrics()
        proposed_metrics = proposal.compute_metrics() if proposal else {}
        if as_json:
            print_json({**given_metrics, "proposed": proposed_metrics or None})
        else:
            title = "Lower bound on the single-scan error (predicted; blank above 1 mm)"
            rows = [
                [label, given_metrics[key], proposed_metrics.get(key)]
                for key, label in _LABELS.items()
            ]
            print_table(title, ["", "As given", "Proposed"], rows)
        if proposal is None:
            print_note(
                "No gap and pitch are feasible. "
                "Use more sensors, a larger magnet or a shorter stroke."
            )
    print_note(f"Wrote {plot}.")
