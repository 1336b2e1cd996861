"""Recomputes the Hall paper's tables on simulated fields.

The paper is "High Accuracy Passive Magnetic Field-Based Localization for Feedback Control Using
Principal Component Analysis".
"""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from models.arrays import FloatArray
from models.plant.hall_array import HallArraySettings
from models.position.layout_design.studies import POSITIONS, SPACINGS, compute_pair_fields
from models.position.training.pca import fit_pca
from models.position.training.trainer import PAPER_COMPONENTS, fit_paper_network
from tools.benchmarks.reference_model import SWEEP_MM, create_reference_array

GAPS_MM = (1.905, 3.81, 5.715)
_NODE_COUNT = 10
_ITERATION_COUNT = 1000

# The published values. None is an entry that the paper gives as approximately 0.
_PAIR_VARIANCE_PERCENT = ((52.2, 47.8), (96.0, 4.0), (78.5, 21.5))
_PAIR_RMSE = (1.60e-5, 9.00e-6, 7.53e-6)
_FIRST_COMPONENT_RMSE = 1.13e-3
_SIX_SENSOR_VARIANCE_PERCENT = (71.6, 24.0, 4.1, 0.31, 0.040, 0.011)
_SIX_SENSOR_COEFFICIENTS = (
    (0.309, 0.577, 0.332, 0.002, 0.541, 0.408),
    (0.499, 0.160, 0.246, 0.649, 0.436, 0.230),
    (0.394, 0.376, 0.573, 0.280, 0.127, 0.529),
)
_SIX_SENSOR_RMSE = {0: (2.85e-6, 2.40e-6), 1: (1.09e-2, 3.13e-3), 10: (1.05e-1, 3.32e-2)}
_SENSOR_SNR_DB = (
    (54.1, 59.1, 56.5, 7.0, 53.4, 59.4, 57.2, 37.3, 32.0),
    (52.1, 57.6, 55.6, 40.3, 53.1, 58.0, 55.1, 42.2, 21.6),
    (49.6, 54.0, 53.9, 46.4, 52.9, 55.9, 51.9, 42.6, 27.0),
)
_COMPONENT_VARIANCE_PERCENT = (
    (79.55, 14.54, 5.49, 0.22, 0.12, 0.04, 0.018, None, None),
    (86.81, 10.67, 1.98, 0.37, 0.11, 0.04, 0.004, None, None),
    (91.50, 8.20, 0.27, 0.03, 0.001, 0.0002, 0.0001, None, None),
)
_COMPONENT_SNR_DB = (
    (64.0, 56.6, 52.4, 38.4, 35.9, 31.8, 27.6, 5.9, 4.8),
    (63.0, 53.9, 46.6, 39.3, 34.1, 29.9, 19.1, 10.7, -0.5),
    (61.0, 50.6, 35.8, 26.3, 12.8, 4.4, 1.2, -0.2, -1.4),
)


class PaperTableRow(NamedTuple):
    description: str
    computed: list[float]
    published: list[float | None]


def _compute_rmse(fields: FloatArray, component_count: int | None) -> float:
    fit = fit_paper_network(POSITIONS, fields, component_count, (_NODE_COUNT,), _ITERATION_COUNT)
    return fit.rmse_mm


def compute_table_1() -> Iterator[PaperTableRow]:
    for spacing, variance_percent, rmse in zip(
        SPACINGS, _PAIR_VARIANCE_PERCENT, _PAIR_RMSE, strict=True
    ):
        fields = compute_pair_fields(spacing)
        pca = fit_pca(fields)
        yield PaperTableRow(
            f"δ = {spacing}: variance, %", list(100 * pca.variance_ratios), list(variance_percent)
        )
        yield PaperTableRow(
            f"δ = {spacing}: |coefficients|", list(np.abs(pca.axes).flat), [0.5**0.5] * 4
        )
        yield PaperTableRow(f"δ = {spacing}: RMSE from P1, P2", [_compute_rmse(fields, 2)], [rmse])
    yield PaperTableRow(
        "δ = 4: RMSE from P1", [_compute_rmse(compute_pair_fields(4), 1)], [_FIRST_COMPONENT_RMSE]
    )


def compute_table_2(seed: int) -> Iterator[PaperTableRow]:
    fields = compute_pair_fields(*SPACINGS)
    pca = fit_pca(fields)
    yield PaperTableRow(
        "Variance, %", list(100 * pca.variance_ratios), list(_SIX_SENSOR_VARIANCE_PERCENT)
    )
    # Both sensors of a pair have equal coefficient magnitudes, and a component's sign is arbitrary.
    for spacing, magnitudes in zip(SPACINGS, np.abs(pca.axes[::2]), strict=True):
        published = min(_SIX_SENSOR_COEFFICIENTS, key=lambda row: np.abs(magnitudes - row).sum())
        yield PaperTableRow(
            f"|Coefficients| of the pair δ = {spacing}", list(magnitudes), list(published)
        )
    # The paper's text gives the noise as a percentage of the variance. Its RMSE is ten times
    # larger at 10% than at 1%, which shows that it is a percentage of the standard deviation.
    noise = np.random.default_rng(seed).normal(0, fields.std(axis=0), fields.shape)
    for percent, rmse in _SIX_SENSOR_RMSE.items():
        noisy = fields + percent / 100 * noise
        computed = [_compute_rmse(noisy, PAPER_COMPONENTS), _compute_rmse(noisy, None)]
        yield PaperTableRow(f"{percent}% noise: RMSE with and without PCA", computed, list(rmse))


def _simulate_reference_sweep_mt(gap_mm: float, seed: int) -> FloatArray:
    array = create_reference_array(seed, HallArraySettings(gap_mm=gap_mm))
    return array.simulate_sweep_mt(SWEEP_MM)


def compute_snr_db(std_mt: FloatArray) -> FloatArray:
    return 20 * np.log10(std_mt / HallArraySettings().noise_mt)


def compute_table_4(seed: int) -> Iterator[PaperTableRow]:
    for gap_mm, published in zip(GAPS_MM, _SENSOR_SNR_DB, strict=True):
        computed = compute_snr_db(_simulate_reference_sweep_mt(gap_mm, seed).std(axis=0))
        yield PaperTableRow(f"h = {gap_mm} mm: SNR, dB", list(computed), list(published))


def compute_table_5(seed: int) -> Iterator[PaperTableRow]:
    for gap_mm, variance_percent, snr in zip(
        GAPS_MM, _COMPONENT_VARIANCE_PERCENT, _COMPONENT_SNR_DB, strict=True
    ):
        pca = fit_pca(_simulate_reference_sweep_mt(gap_mm, seed))
        yield PaperTableRow(
            f"h = {gap_mm} mm: variance, %", list(100 * pca.variance_ratios), list(variance_percent)
        )
        yield PaperTableRow(
            f"h = {gap_mm} mm: SNR, dB", list(compute_snr_db(np.sqrt(pca.variances))), list(snr)
        )
