"""Reading and writing sweep CSV files."""

import numpy as np
import pytest

from controller.errors import HallservoError
from controller.storage.sweep_file import write_sweep
from models.position.training.sweep import CalibrationSweep
from tools.tables.sweep_csv import read_sweep


def read_sweep_text(tmp_path, text):
    (tmp_path / "sweep.csv").write_text(text)
    return read_sweep(tmp_path / "sweep.csv")


def test_a_sweep_round_trips_with_its_metadata(tmp_path):
    fields = np.array([[1.5, -2.25], [3, 4]])
    noise_mt, coupling_mt_per_n = np.array([0.05, 0.06]), np.array([1e-5, -0.02])
    sweep = CalibrationSweep(np.array([0, 0.01]), fields, True, noise_mt, coupling_mt_per_n)
    write_sweep(tmp_path / "sweep.csv", sweep)
    loaded = read_sweep(tmp_path / "sweep.csv")
    for name in CalibrationSweep.__slots__:
        np.testing.assert_array_equal(getattr(loaded, name), getattr(sweep, name))


@pytest.mark.parametrize(
    "text",
    [
        "position_mm,hall1_mt,hall2_mt\n1.5,-20,40\n",
        "position_mm,hall1_v,hall2_volts\n1.5,2.0,3.5\n",
        "position_mm,hall1_counts,hall2_counts\n1.5,25600,44800\n",
        "Rig 4\n\nHall 2 (mV);note;Position (µm);Hall 1 (Gauss)\n3500;x;1500,0;-200\n",
        "position_mm,hall1_mt,hall2_mt\n[mm],[mT],[mT]\n1.5,-20,40\n",
        "position_mm,hall0_mt,hall1_mt\n1.5,-20,40\n",
    ],
)
def test_the_values_are_independent_of_units_and_column_order(tmp_path, text):
    sweep = read_sweep_text(tmp_path, text)
    np.testing.assert_allclose([*sweep.positions_mm, *sweep.fields_mt[0]], [1.5, -20, 40])
    assert not sweep.simulated


def test_a_few_incomplete_rows_are_skipped_and_listed(tmp_path):
    sweep = read_sweep_text(tmp_path, "position_mm,hall1_mt,hall2_mt\n" + "1,2,3\n" * 9 + "1,,3\n")
    assert (len(sweep.positions_mm), sweep.skipped_lines) == (9, (11,))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("position_mm,hall1,hall2\n", ":1: the unit of hall1 is not known"),
        ("position_mm,hall1_mt,hall3_mt\n", "hall2 has no column"),
        ("position_mm,hall1_mt,hall1_v,hall2_v\n", "hall1 has two columns"),
        ("position_mm,hall1_mt,hall2_mt\nmm,V,V\n", ":2: the units row gives hall1_mt the unit V"),
        ("position,hall1_mt,hall2_mt\n", "the unit of position is not known"),
        ("x_mm,hall1_mt,hall2_mt\n", "no column is named position_mm"),
        ("position_mm,hall1_mt,hall2_mt\n", "too few points"),
        ("position_mm,hall1_mt,hall2_mt\n1,2,3\n1,1e308,3\n", ":3: hall1_mt is out of range"),
        ("position_mm,hall1_mt,hall2_mt\n1,2,3\n,2,3\n", ":3: this row and 0 more"),
        ("# hallservo sweep: 2\nposition_mm,hall1_mt,hall2_mt\n1,2,3\n", "newer format"),
        ("# hallservo noise_mt: 1\nposition_mm,hall1_mt,hall2_mt\n1,2,3\n", "each of 2 sensors"),
    ],
)
def test_an_invalid_file_is_rejected_with_the_cause(tmp_path, text, cause):
    with pytest.raises(HallservoError, match=cause):
        read_sweep_text(tmp_path, text)


@pytest.mark.parametrize("unit", ["mt", "v", "counts"])
def test_an_empty_hall_column_is_zero_field_in_every_unit(tmp_path, unit):
    sweep = read_sweep_text(tmp_path, f"position_mm,hall1_mt,hall2_{unit}\n1,2,\n2,3,\n")
    assert sweep.fields_mt.tolist() == [[2, 0], [3, 0]]
