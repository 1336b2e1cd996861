"""The histogram of each loop's wake-up latency."""

import numpy as np
from matplotlib.figure import Figure

from tools.benchmarks.timing.suite import CONDITIONS, TimingBenchmarkResult
from tools.reports.plotting import create_figure


def plot_histogram(result: TimingBenchmarkResult) -> Figure:
    figure, panels = create_figure("Wake-up latency at 1 kHz", row_count=len(CONDITIONS))
    edges_us = np.geomspace(0.1, 10_000, 100).tolist()
    for panel, (condition, loops) in zip(panels, result.samples.items(), strict=True):
        for name, loop_samples in loops.items():
            late_us = np.clip(loop_samples.late_us, edges_us[0], edges_us[-1])
            panel.hist(late_us, edges_us, histtype="step", log=True, label=name)
        panel.set(xscale="log", xlabel="µs", ylabel=f"ticks, {condition}")
        panel.legend()
    return figure
