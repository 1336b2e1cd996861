"""The Hall paper's parametric studies. Lengths are in half-widths of the magnet."""

import numpy as np

from models.arrays import FloatArray
from models.position.magnet import Magnet
from models.position.training.pca import fit_pca

POSITIONS = np.linspace(-2, 2, 4001)
SPACINGS = (1, 2, 4)
SEPARATIONS, ASPECTS = (0.5, 1, 2), (0.25, 1, 4)


def compute_normalised_field(
    offsets: FloatArray, separation: float = 0.5, aspect: float = 0.25
) -> FloatArray:
    """Return the field divided by the polarisation.

    `separation` (β) is the sensor's height, and `aspect` (γ) the magnet's thickness, each divided
    by the magnet's width.
    """
    return Magnet(2, 2, 2 * aspect, 1e-3).compute_field_mt(offsets, np.array(2.0 * separation))


def compute_sensitivity(field: FloatArray, offsets: FloatArray) -> FloatArray:
    """Return the magnitude of the derivative of `field` with respect to `offsets`."""
    return np.asarray(np.abs(np.gradient(field, offsets)))


def compute_pair_fields(*spacings: float) -> FloatArray:
    """Return the readings of pairs of sensors, each centred on the stroke."""
    sensor_positions = np.outer(spacings, [-0.5, 0.5]).ravel()
    return compute_normalised_field(sensor_positions - POSITIONS[:, None])


def compute_study_metrics() -> dict[str, object]:
    offsets = np.linspace(0, 4, 4001)
    single_sensor = []
    for aspect in ASPECTS:
        for separation in SEPARATIONS:
            field = compute_normalised_field(offsets, separation, aspect)
            sensitivity = compute_sensitivity(field, offsets).mean()
            single_sensor.append(
                {"gamma": aspect, "beta": separation, "peak": field[0], "sensitivity": sensitivity}
            )
    variance_percent = {
        str(spacing): 100 * fit_pca(compute_pair_fields(spacing)).variance_ratios
        for spacing in SPACINGS
    }
    variance_percent["all"] = 100 * fit_pca(compute_pair_fields(*SPACINGS)).variance_ratios
    return {"one_sensor": single_sensor, "variance_percent_by_spacing": variance_percent}
