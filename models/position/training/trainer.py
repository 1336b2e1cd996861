"""Trains a position model on a sweep."""

from collections.abc import Callable, Iterator
from typing import NamedTuple

import numpy as np
from scipy.interpolate import CubicSpline

from models.arrays import FloatArray
from models.position.field_map import FieldMap
from models.position.model import PositionModel, load_position_model
from models.position.training.field_mapping import fit_field_map
from models.position.training.network import SigmoidNetwork, fit_network
from models.position.training.onnx_export import export_onnx
from models.position.training.pca import Pca, fit_pca
from models.position.training.sweep import CalibrationSweep
from models.position.training.sweep_statistics import SweepStatistics, analyze_sweep

PAPER_COMPONENTS = 3
PAPER_NODES = (10, 20, 35)
_AUGMENTED_ROW_COUNT = 1500
_MAX_STEPS, _RESTART_COUNT = 60, 3
_WORK_LIMIT = 1.5e6
"""Limits the sum of the candidates' squared parameter counts. A time limit is not reproducible."""


class NetworkCandidate(NamedTuple):
    rmse_mm: float
    pca: Pca
    network: SigmoidNetwork


def train_position_model(
    positions_mm: FloatArray,
    fields_mt: FloatArray,
    *,
    noise_mt: FloatArray | None = None,
    coupling_mt_per_n: FloatArray | None = None,
    simulated: bool = False,
    paper: bool = False,
    node_count: int | None = None,
    report_progress: Callable[[float], None] = lambda _: None,
) -> PositionModel:
    """Fit a model to readings at known positions, in any order, or raise DataError.

    `noise_mt` is each sensor's noise in one scan: give it when the rows are averages.
    `coupling_mt_per_n` is stored for the estimator; it must already be subtracted from `fields_mt`.
    `paper` selects the published method. If `node_count` is None, validation selects it.
    """
    statistics = analyze_sweep(positions_mm, fields_mt)
    report_progress(0.05)
    used_noise_mt = None if noise_mt is None else noise_mt[statistics.used_channels]
    # The published method does not use the map, but fitting it rejects an ambiguous layout.
    field_map = fit_field_map(statistics, used_noise_mt)
    report_progress(0.6)
    if paper:
        sizes = (node_count,) * _RESTART_COUNT if node_count else PAPER_NODES
        best = fit_paper_network(
            statistics.positions_mm, statistics.fields_mt, PAPER_COMPONENTS, sizes
        )
    else:
        best = _fit_augmented_network(statistics, field_map, node_count)
    channel_count = fields_mt.shape[1]
    coupling = np.zeros(channel_count) if coupling_mt_per_n is None else coupling_mt_per_n
    metadata = {
        "range_mm": [statistics.positions_mm[0], statistics.positions_mm[-1]],
        "simulated": simulated,
        "used": statistics.used_channels.tolist(),
        "components": len(best.network.hidden_weights),
        "nodes": len(best.network.output_weights),
        "network_rmse_mm": best.rmse_mm,
        "coupling_mt_per_n": coupling.tolist(),
        "field_map": None if paper else field_map.to_dict(),
    }
    selection = np.eye(channel_count)[:, statistics.used_channels]
    pca = Pca(selection @ best.pca.mean, selection @ best.pca.axes, best.pca.variances)
    return load_position_model(export_onnx(pca, best.network, metadata), "the new model")


def fit_paper_network(
    positions_mm: FloatArray,
    fields_mt: FloatArray,
    component_count: int | None,
    sizes: tuple[int, ...],
    max_steps: int = 300,
) -> NetworkCandidate:
    """Train on 80% of the rows, stop early and select from `sizes` on 15%, and test on 5%.

    If `component_count` is None, the network's inputs are the centred readings, without PCA.
    """
    rng = np.random.default_rng(0)
    row_count, sensor_count = fields_mt.shape
    train_rows, validation_rows, test_rows = np.split(
        rng.permutation(row_count), [int(0.8 * row_count), int(0.95 * row_count)]
    )
    pca = fit_pca(fields_mt[train_rows])
    if component_count is None:
        pca = Pca(pca.mean, np.eye(sensor_count), fields_mt[train_rows].var(axis=0))
    inputs = pca.project_readings(fields_mt, component_count or sensor_count)
    training = inputs[train_rows], positions_mm[train_rows]
    validation = inputs[validation_rows], positions_mm[validation_rows]
    networks = [
        fit_network(training, validation, node_count, rng, max_steps) for node_count in sizes
    ]
    network = min(networks, key=lambda network: network.compute_rmse(*validation))
    test_rmse_mm = network.compute_rmse(inputs[test_rows], positions_mm[test_rows])
    return NetworkCandidate(test_rmse_mm, pca, network)


def _fit_augmented_network(
    statistics: SweepStatistics, field_map: FieldMap, node_count: int | None
) -> NetworkCandidate:
    """Return the smallest network that is accurate enough for one LMMSE step, or else the best."""
    rng = np.random.default_rng(0)
    training, validation = (_generate_augmented_data(field_map, statistics, rng) for _ in range(2))
    # Standardising would amplify the distant sensors, which measure mostly noise and stray field.
    pca = fit_pca(training[0])
    candidates: list[NetworkCandidate] = []
    work = 0.0
    for component_count, size in _iter_network_sizes(pca, node_count):
        work += (size * (component_count + 2)) ** 2
        if candidates and work > _WORK_LIMIT:
            break
        train_set, validation_set = (
            (pca.project_readings(fields_mt, component_count), positions_mm)
            for fields_mt, positions_mm in (training, validation)
        )
        network = fit_network(train_set, validation_set, size, rng, _MAX_STEPS)
        candidates.append(NetworkCandidate(network.compute_rmse(*validation_set), pca, network))
        if candidates[-1].rmse_mm < field_map.cell_mm / 8:
            break
    return min(candidates, key=lambda candidate: candidate.rmse_mm)


def _iter_network_sizes(pca: Pca, node_count: int | None) -> Iterator[tuple[int, int]]:
    min_components = pca.count_by_scree()
    for fraction, size in ((0.999, 8), (0.9999, 12), (0.99999, 18), (1.0, 26)):
        yield max(min_components, pca.count_by_variance(fraction)), node_count or size


def _generate_augmented_data(
    field_map: FieldMap, statistics: SweepStatistics, rng: np.random.Generator
) -> tuple[FloatArray, FloatArray]:
    """Return readings and positions sampled from the map, with independent noise and drift."""
    low_mm, high_mm = statistics.positions_mm[[0, -1]]
    positions_mm = rng.uniform(
        low_mm - field_map.cell_mm, high_mm + field_map.cell_mm, _AUGMENTED_ROW_COUNT
    )
    tables = np.concatenate([field_map.field_mt[None], field_map.compute_drift_responses()])
    fields_mt, *responses = CubicSpline(field_map.positions_mm, tables, axis=1)(positions_mm)
    for response, rated in zip(responses, field_map.rated_drift, strict=True):
        fields_mt = fields_mt + response * rng.normal(0, rated / 3, (_AUGMENTED_ROW_COUNT, 1))
    noise_mt = rng.normal(0, field_map.effective_noise_mt, fields_mt.shape)
    return np.clip(fields_mt, *field_map.saturation_mt) + noise_mt, positions_mm


def train_from_sweep(
    sweep: CalibrationSweep,
    paper: bool = False,
    node_count: int | None = None,
    report_progress: Callable[[float], None] = lambda _: None,
) -> PositionModel:
    return train_position_model(
        sweep.positions_mm,
        sweep.fields_mt,
        noise_mt=sweep.noise_mt,
        coupling_mt_per_n=sweep.coupling_mt_per_n,
        simulated=sweep.simulated,
        paper=paper,
        node_count=node_count,
        report_progress=report_progress,
    )
