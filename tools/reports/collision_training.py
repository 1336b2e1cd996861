"""The report of `collision train`: metrics, tables for the terminal, and an HTML page."""

from typing import Any

import numpy as np

from models.collision.band_selection import compute_mean_spectrum
from models.collision.cross_validation import HeldOutPredictions
from models.collision.frontend import MAX_FREQUENCY_FRACTION
from models.collision.model import CollisionModel
from models.collision.model_file import TrainedCollisionModel
from models.collision.paper import (
    BANDS_HZ,
    PaperCollisionModel,
)
from models.collision.segments import NORMAL_LABEL, UNKNOWN_LABEL, WINDOW_S, LabelledSegments
from models.collision.spectral import (
    PowerSpectrum,
    compute_band_energy,
    estimate_instantaneous_frequency,
    find_peaks,
    track_orders,
)
from tools.reports.collision_plots import plot_spectra, plot_trajectories
from tools.reports.html_report import HtmlReport

ReportTable = tuple[str, list[str], list[list[object]]]
_SHORT_SEGMENT_S = 2.0
_RECOMMENDED_NORMAL_S = 30.0


class CollisionTrainingReport:
    def __init__(
        self,
        trained_model: TrainedCollisionModel,
        segments: LabelledSegments,
        predictions: HeldOutPredictions,
    ) -> None:
        self._trained_model = trained_model
        self._segments = segments
        self._predictions = predictions
        model = trained_model.model
        self._labels = (NORMAL_LABEL, *model.axis_labels)
        self._spectra = {}
        max_hz = MAX_FREQUENCY_FRACTION * model.rate_hz
        for label in self._labels:
            frequency_hz, density = compute_mean_spectrum(segments[label], max_hz)
            self._spectra[label] = PowerSpectrum(frequency_hz, density.sum(axis=0))
        edges = (
            model.layout.tone_edges_hz
            if isinstance(model, CollisionModel)
            else sorted(BANDS_HZ.values())
        )
        self._bands = [self._measure_band(float(low), float(high)) for low, high in edges]

    def _measure_band(self, low_hz: float, high_hz: float) -> dict[str, Any]:
        energies = {
            label: float(compute_band_energy(spectrum, low_hz, high_hz))
            for label, spectrum in self._spectra.items()
        }
        max_spectrum = self._spectra[max(energies, key=lambda label: energies[label])]
        inside = [
            peak
            for spectrum in (self._spectra[NORMAL_LABEL], max_spectrum)
            for peak in sorted(find_peaks(spectrum, 2.0), key=lambda peak: -peak.amplitude)
            if low_hz <= peak.frequency_hz <= high_hz
        ]
        changes_db = {
            label: 10 * np.log10((energy + 1e-30) / (energies[NORMAL_LABEL] + 1e-30))
            for label, energy in energies.items()
            if label != NORMAL_LABEL
        }
        return {
            "low_hz": low_hz,
            "high_hz": high_hz,
            "peak_hz": inside[0].frequency_hz if inside else None,
            "amplitude": inside[0].amplitude if inside else None,
            "bandwidth_hz": inside[0].bandwidth_hz if inside else None,
            "change_db": changes_db,
        }

    def compute_metrics(self) -> dict[str, Any]:
        model = self._trained_model.model
        actual, predicted = self._predictions
        predicted_labels = self._labels if model.axis_labels else (NORMAL_LABEL, UNKNOWN_LABEL)
        counts = {
            label: {
                predicted_label: int(((actual == row) & (predicted == column)).sum())
                for column, predicted_label in enumerate(predicted_labels)
            }
            for row, label in enumerate(self._labels)
        }
        accuracy_percent = {
            label: 100 * row[label] / total if (total := sum(row.values())) else None
            for label, row in counts.items()
        }
        false_windows = (100 - (accuracy_percent[NORMAL_LABEL] or 0)) / 100 * 3600 / WINDOW_S
        return {
            "method": self._trained_model.method,
            "rate_hz": model.rate_hz,
            "channels": model.channel_count,
            "motion_axes": model.motion_axis_count,
            "seconds": {
                label: sum(segment.duration_s for segment in self._segments[label])
                for label in self._labels
            },
            "bands": self._bands,
            "confusion": counts,
            "right_percent": accuracy_percent,
            "false_windows_per_hour": false_windows,
            "false_alarms_per_hour": (
                model.false_alarms_per_hour if isinstance(model, CollisionModel) else false_windows
            ),
        }

    def build_tables(self) -> list[ReportTable]:
        metrics, axes = self.compute_metrics(), self._labels[1:]
        keys = ("low_hz", "high_hz", "peak_hz", "amplitude", "bandwidth_hz")
        band_rows = [
            [*(band[key] for key in keys), *band["change_db"].values()] for band in self._bands
        ]
        band_headings = ["From, Hz", "To, Hz", "Peak, Hz", "Amplitude", "Width, Hz"]
        band_headings += [f"Change in {axis}, dB" for axis in axes]
        predicted_headings = [f"Predicted {label}" for label in metrics["confusion"][NORMAL_LABEL]]
        confusion_headings = ["Label", "Seconds", *predicted_headings, "Accuracy, %"]
        confusion_rows = [
            [label, metrics["seconds"][label], *row.values(), metrics["right_percent"][label]]
            for label, row in metrics["confusion"].items()
        ]
        return [
            ("Bands", band_headings, band_rows),
            ("Half-second windows, cross-validated", confusion_headings, confusion_rows),
        ]

    def build_notes(self) -> list[str]:
        metrics = self.compute_metrics()
        model = self._trained_model.model
        alarm_rate = metrics["false_alarms_per_hour"]
        if isinstance(model, PaperCollisionModel):
            return [
                f"Expect about {alarm_rate:.0f} false alarms an hour: each misclassified normal "
                "window raises one."
            ]
        normal_s = metrics["seconds"][NORMAL_LABEL]
        notes = [
            f"In the loop, expect about {alarm_rate:g} false alarms an hour. That is extrapolated "
            f"from {normal_s:.0f} s, and applies to the types of move that were recorded."
        ]
        if normal_s < _RECOMMENDED_NORMAL_S:
            notes.append("So little normal data raises the thresholds. Record at least a minute.")
        durations_s = [segment.duration_s for segment in self._segments[NORMAL_LABEL]]
        if np.median(durations_s) < _SHORT_SEGMENT_S:
            notes.append("Short recordings omit slow drift. For the loop, add a long one.")
        if not model.axis_labels:
            notes.append("With no recorded collisions, alarms cannot identify an axis.")
        if not model.motion_axis_count:
            notes.append("With no commanded motion, the same thresholds apply to every move.")
        return notes

    def build_page(self) -> HtmlReport:
        report = HtmlReport("Collision model")
        for note in self.build_notes():
            report.add_paragraph(note)
        bands_hz = [(band["low_hz"], band["high_hz"]) for band in self._bands]
        report.add_figure(plot_spectra(self._segments, self._spectra, bands_hz))
        for title, header, rows in [*self.build_tables(), *self._build_order_tables()]:
            report.add_heading(title)
            report.add_table(header, rows)
        if isinstance(self._trained_model.model, PaperCollisionModel):
            report.add_figure(plot_trajectories(self._segments, self._trained_model.model))
        return report

    def _build_order_tables(self) -> list[ReportTable]:
        """Track the orders of the strongest tone, to show which tones are locked to it."""
        tone_bands = [band for band in self._bands if band["peak_hz"]]
        segment = max(self._segments[NORMAL_LABEL], key=lambda segment: segment.duration_s)
        if len(tone_bands) < 2 or segment.duration_s < _SHORT_SEGMENT_S:
            return []
        reference = max(tone_bands, key=lambda band: band["amplitude"])
        reference_hz = reference["peak_hz"]
        channel_index = int(segment.samples.std(axis=1).argmax())
        values = segment.samples[channel_index, : round(10 * segment.rate_hz)]
        instantaneous_hz = estimate_instantaneous_frequency(
            values, segment.rate_hz, reference["low_hz"], reference["high_hz"]
        )
        orders = [band["peak_hz"] / reference_hz for band in tone_bands]
        peaks = track_orders(values, segment.rate_hz, instantaneous_hz, orders)
        rows: list[list[object]] = [
            [band["peak_hz"], peak.frequency_hz, peak.amplitude, peak.bandwidth_hz * reference_hz]
            for band, peak in zip(tone_bands, peaks, strict=True)
            if peak
        ]
        title = f"Orders of the {reference_hz:.0f} Hz tone: peaks that narrow have the same source"
        return [(title, ["Peak, Hz", "Order", "Amplitude", "Width when tracked, Hz"], rows)]
