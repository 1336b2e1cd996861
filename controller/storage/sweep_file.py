"""Writes the sweep CSV format."""

from pathlib import Path

import numpy as np

from controller.storage.files import write_atomic
from models.position.training.sweep import CalibrationSweep

FORMAT_VERSION = 1


def write_sweep(path: Path, sweep: CalibrationSweep) -> None:
    lines = [f"# hallservo sweep: {FORMAT_VERSION}"]
    if sweep.simulated:
        lines.append("# hallservo simulated: true")
    per_sensor_values = {"noise_mt": sweep.noise_mt, "coupling_mt_per_n": sweep.coupling_mt_per_n}
    for key, values in per_sensor_values.items():
        if values is not None:
            lines.append(f"# hallservo {key}: " + " ".join(f"{value:.6g}" for value in values))
    sensors = range(1, sweep.fields_mt.shape[1] + 1)
    lines.append(",".join(["position_mm", *(f"hall{number}_mt" for number in sensors)]))
    rows = np.column_stack([sweep.positions_mm, sweep.fields_mt]).tolist()
    lines += [",".join(f"{value:.6f}" for value in row) for row in rows]
    write_atomic(path, "\n".join([*lines, ""]).encode())
