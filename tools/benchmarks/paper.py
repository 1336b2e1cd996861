"""The Hall paper's results, recomputed: its tables, its network studies and its tracking test."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import numpy as np

from controller.scenarios.sine_tracking import PUBLISHED_MEAN_UM, TrackingTrace, track_paper_sine
from models.plant.hall_array import HallArraySettings
from models.position.error_metrics import compute_rms_um
from models.position.training.assessment import PREFERRED_SNR_DB
from models.position.training.trainer import fit_paper_network
from tools.benchmarks import paper_tables
from tools.benchmarks.paper_tables import GAPS_MM, PaperTableRow
from tools.benchmarks.reference_model import SWEEP_MM, create_reference_array

MIDDLE_GAP_MM = GAPS_MM[1]
_PUBLISHED_RMSE_UM = {2: 2.5, 3: 2.4}


@cache
def compute_mapping_rmse_um(
    gap_mm: float, component_count: int | None, node_count: int, seed: int
) -> float:
    """Return the RMSE at random test positions.

    A `component_count` of None disables PCA, and excludes the sensors below `PREFERRED_SNR_DB`.
    """
    array = create_reference_array(seed, HallArraySettings(gap_mm=gap_mm))
    fields_mt = array.simulate_sweep_mt(SWEEP_MM)
    test_mm = np.random.default_rng(seed).uniform(SWEEP_MM[0], SWEEP_MM[-1], 4000)
    test_mt = array.simulate_sweep_mt(test_mm)
    if component_count is None:
        viable = paper_tables.compute_snr_db(fields_mt.std(axis=0)) >= PREFERRED_SNR_DB
        fields_mt, test_mt = fields_mt[:, viable], test_mt[:, viable]
    _, pca, network = fit_paper_network(SWEEP_MM, fields_mt, component_count, (node_count,))
    inputs = pca.project_readings(test_mt, len(network.hidden_weights))
    return compute_rms_um(network.predict_outputs(inputs) - test_mm)


def count_operations(sensor_count: int, node_count: int, component_count: int | None = None) -> int:
    """Count multiplications and additions per estimate. Like the paper, omit the sigmoids."""
    if component_count is None:
        return 2 * node_count * (sensor_count + 1)
    return component_count * (2 * sensor_count - 1) + count_operations(component_count, node_count)


def build_operation_table() -> list[dict[str, int]]:
    return [
        {
            "sensors": sensor_count,
            "nodes": node_count,
            "without_pca": count_operations(sensor_count, node_count),
            **{
                f"with_{count}": count_operations(sensor_count, node_count, count)
                for count in (1, 2, 3)
            },
        }
        for sensor_count in (6, 9, 32)
        for node_count in (10, 35)
    ]


@dataclass(frozen=True)
class PaperResults:
    tables: dict[str, list[PaperTableRow]]
    traces: dict[str, TrackingTrace]


def compute_paper_results(seed: int, report_progress: Callable[[float], None]) -> PaperResults:
    tables = {"Table 1": list(paper_tables.compute_table_1())}
    report_progress(0.15)
    tables["Table 2"] = list(paper_tables.compute_table_2(seed))
    tables["Table 4"] = list(paper_tables.compute_table_4(seed))
    tables["Table 5"] = list(paper_tables.compute_table_5(seed))
    report_progress(0.4)
    tables["Mapping"] = [
        PaperTableRow(
            f"{component_count} components, 35 nodes: RMSE, µm",
            [compute_mapping_rmse_um(MIDDLE_GAP_MM, component_count, 35, seed)],
            [published],
        )
        for component_count, published in _PUBLISHED_RMSE_UM.items()
    ]
    traces = {name: track_paper_sine(name == "encoder") for name in PUBLISHED_MEAN_UM}
    tables["Tracking"] = [
        PaperTableRow(
            f"On {name} feedback: mean error, µm",
            [trace.compute_metrics()["tracking_mean_um"]],
            [PUBLISHED_MEAN_UM[name]],
        )
        for name, trace in traces.items()
    ]
    report_progress(0.55)
    return PaperResults(tables, traces)
