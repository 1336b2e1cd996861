"""Plots measured and modelled echo times against temperature."""

from pathlib import Path

from controller.simulation.air_validation import AirComparison
from tools.reports.plotting import create_figure, save_figure


def save_air_plot(path: Path, comparison: AirComparison, log_name: str) -> None:
    figure, (panel,) = create_figure(f"Echo time against temperature: {log_name}")
    temperature_c = comparison.temperature_c
    panel.plot(temperature_c, comparison.measured_echo_us, ".", markersize=3, label="measured")
    panel.plot(temperature_c, comparison.modelled_echo_us, ".", markersize=2, label="model")
    panel.set(xlabel="°C", ylabel="µs")
    panel.legend()
    save_figure(figure, path)
