"""The one-page HTML report of a position calibration."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from models.position.model import PositionModel
from models.position.training.assessment import PREFERRED_SNR_DB, ModelAssessment
from models.position.training.pca import fit_pca
from models.position.training.sweep import CalibrationSweep
from tools.reports.html_report import HtmlReport
from tools.reports.plotting import create_figure

_MAX_POINTS = 2000
_MAX_LABELS = 10


def write_calibration_report(
    path: Path,
    model: PositionModel,
    sweep: CalibrationSweep,
    assessment: ModelAssessment,
    separate_sweep: bool = True,
) -> None:
    """Write an HTML report. Without `separate_sweep`, `assessment` is on the training sweep."""
    result = assessment.evaluation
    report = HtmlReport("Position calibration" + (" (simulated)" if model.simulated else ""))
    report.add_heading(f"Verdict: {assessment.verdict}")
    report.add_paragraph(
        f"On {'a separate sweep' if separate_sweep else 'the training sweep'}, the single-scan "
        f"error is {result.rmse_um:.2f} µm rms and {result.max_error_um:.1f} µm maximum, and "
        f"{result.valid_percent:.1f}% of {len(result.valid):,} scans are valid. The model covers "
        f"{model.range_mm[0]:.3f} to {model.range_mm[1]:.3f} mm with {model.component_count} "
        f"components and {model.node_count} nodes."
    )
    for line in assessment.advice or ["No problems were detected."]:
        report.add_paragraph(line)
    report.add_figure(plot_overview(sweep, assessment))
    report.add_heading("Sensors")
    columns = (
        sweep.fields_mt.min(axis=0),
        sweep.fields_mt.max(axis=0),
        assessment.noise_mt,
        assessment.snr_db,
        assessment.clipped_percent,
    )
    header = ["Sensor", "Minimum, mT", "Maximum, mT", "Noise, mT", "SNR, dB", "Saturated, %", ""]
    rows = []
    for number, values in enumerate(np.column_stack(columns).tolist(), 1):
        row = [f"hall{number}", *(None if np.isnan(value) else value for value in values)]
        if number in model.unused_sensors:
            row.append("excluded")
        rows.append(row)
    report.add_table(header, rows)
    report.save_html(path)


def plot_overview(sweep: CalibrationSweep, assessment: ModelAssessment) -> Figure:
    figure, (fields, errors, snr, saturation, scree, histogram) = create_figure("The sweep", 3, 2)
    numbers = np.arange(1, sweep.fields_mt.shape[1] + 1)
    rows = np.argsort(sweep.positions_mm)[:: 1 + len(sweep.positions_mm) // _MAX_POINTS]
    lines = fields.plot(sweep.positions_mm[rows], sweep.fields_mt[rows], linewidth=1)
    fields.set(title="Fields", xlabel="Position, mm", ylabel="mT")
    if len(numbers) <= _MAX_LABELS:
        fields.legend(
            lines, map(str, numbers), loc="center left", bbox_to_anchor=(1, 0.5), fontsize=7
        )

    result = assessment.evaluation
    order = np.argsort(result.positions_mm)
    valid_rows, invalid_rows = order[result.valid[order]], order[~result.valid[order]]
    positions_mm, errors_um = result.positions_mm[valid_rows], 1e3 * result.errors_mm[valid_rows]
    errors.plot(positions_mm, errors_um, ".", markersize=2, label="One scan")
    two_sigmas_um = 2e3 * result.sigmas_mm[valid_rows]
    errors.plot(positions_mm, two_sigmas_um, "k", lw=0.7, label="Reported 2σ")
    errors.plot(positions_mm, -two_sigmas_um, "k", lw=0.7)
    if len(invalid_rows):
        invalid_mm = result.positions_mm[invalid_rows]
        errors.plot(invalid_mm, np.zeros(len(invalid_rows)), "rx", label="Invalid")
    errors.set(title="Error along the stroke", xlabel="Position, mm", ylabel="µm")
    errors.legend(ncols=3, fontsize=8)
    histogram.hist(errors_um, bins=50)
    histogram.set(title="Distribution of the error", xlabel="µm", ylabel="Scans")

    snr.bar(numbers, np.nan_to_num(assessment.snr_db))
    snr.axhline(PREFERRED_SNR_DB, color="k", linestyle="--", linewidth=1)
    snr.set(title=f"SNR (target: {PREFERRED_SNR_DB:.0f} dB or more)", xlabel="Sensor", ylabel="dB")
    saturation.bar(numbers, assessment.clipped_percent)
    saturation.set(title="Saturation", xlabel="Sensor", ylabel="% of the stroke", ylim=(0, 100))

    for standardise, label in ((False, "Centred"), (True, "Standardised")):
        pca = fit_pca(sweep.fields_mt, standardise)
        percentages = 100 * np.maximum(pca.variance_ratios, 1e-9)
        scree.semilogy(numbers, percentages, "o-", label=f"{label}: knee at {pca.count_by_scree()}")
    scree.set(title="Scree plot", xlabel="Component", ylabel="% of the variance")
    scree.legend(fontsize=8)
    return figure
