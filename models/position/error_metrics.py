"""Summary statistics of position errors."""

import numpy as np

from models.arrays import FloatArray


def compute_rms_um(errors_mm: FloatArray) -> float:
    return float(1e3 * np.sqrt(np.mean(np.square(errors_mm))))
