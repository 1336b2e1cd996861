"""The Hall paper's tables, and the `bench paper`, `bench position` and `design` commands."""

import numpy as np
import pytest

from models.position.layout_design.studies import compute_study_metrics
from tools.benchmarks import paper_tables
from tools.benchmarks.paper import count_operations


def test_the_variance_ratios_match_tables_1_and_2():
    variance_percent = compute_study_metrics()["variance_percent_by_spacing"]
    assert [round(variance_percent[spacing][0], 1) for spacing in "124"] == [52.2, 96.0, 78.5]
    np.testing.assert_allclose(
        variance_percent["all"], [71.6, 24.0, 4.1, 0.31, 0.040, 0.011], rtol=0.04
    )


def test_every_snr_of_table_4_is_within_3_db():
    rows = list(paper_tables.compute_table_4(seed=0))
    assert np.abs([np.subtract(row.computed, row.published) for row in rows]).max() < 3


def test_operation_count_follows_the_papers_convention():
    # 10 hidden nodes with 3 inputs and a bias, an output node with 10 inputs and a bias,
    # and 3 PCA dot products of length 9.
    assert count_operations(9, 10, component_count=3) == 10 * (3 + 3) + (10 + 10) + 3 * (9 + 8)


@pytest.mark.slow
def test_bench_paper_tracking_error_is_within_20_percent_of_the_published_value(cli):
    for row in cli("bench", "paper", "--json").json["tracking"]:
        assert row["computed"] == pytest.approx(row["printed"], rel=0.2)


@pytest.mark.slow
def test_bench_position_meets_the_targets_of_the_reference_rig(cli):
    rows = cli("bench", "position", "--rigs", "2", "--json").json["rows"]
    met = [row["met"] for row in rows if row["case"] in ("Reference rig", "Drift case")]
    assert met == [True] * 5


@pytest.mark.slow
def test_design_covers_long_strokes_and_the_papers_studies(cli):
    assert cli("design", "--stroke-mm", "100", "--sensors", "32", "--json").json["bound_rms_um"] < 3
    assert len(cli("design", "--studies", "--json").json["one_sensor"]) == 9
