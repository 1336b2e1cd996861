"""Benchmark targets: limit checks, `--json` rows and the printed table."""

import numpy as np

from tools.benchmarks.targets import BenchmarkTarget, encode_targets
from tools.commands.bench._tables import print_targets


def test_an_out_of_range_or_missing_value_fails_the_target():
    values = (np.float64(2), np.float64(3), np.nan, None)
    results = [BenchmarkTarget("", value, maximum=2.5).met for value in values]
    assert results == [True, False, False, False]


def test_limits_are_inclusive_and_zero_is_a_limit():
    results = [BenchmarkTarget("", value, minimum=1, maximum=2).met for value in range(4)]
    assert results == [False, True, True, False]
    assert BenchmarkTarget("", 1, maximum=0).met is False
    assert BenchmarkTarget("", 1).met is None


def test_json_rows_have_the_requested_keys_in_order():
    target = BenchmarkTarget("Error", 2.0, baseline=9.0, maximum=2.5)
    (row,) = encode_targets([target], ("what", "paper", "target", "met"))
    assert list(row.items()) == [
        ("what", "Error"),
        ("paper", 9.0),
        ("target", "≤ 2.5"),
        ("met", True),
    ]


def test_the_table_omits_empty_columns(capsys):
    print_targets("Targets", [BenchmarkTarget("Error", 3.0, maximum=2.5)])
    rows = [line.split() for line in capsys.readouterr().out.splitlines()]
    assert ["Metric", "Measured", "Target", "Met"] in rows
    assert ["Error", "3", "≤", "2.5", "NO"] in rows
