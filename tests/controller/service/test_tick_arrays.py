"""Tests the conversion of tick records to arrays."""

from types import SimpleNamespace

import numpy as np
import pytest

from controller.service.tick_arrays import TickArrays

_START_NS = 2**60


def make_tick(elapsed_ns, true_mm):
    return SimpleNamespace(inputs=SimpleNamespace(time_ns=_START_NS + elapsed_ns), true_mm=true_mm)


def test_columns_come_from_paths_and_functions_and_none_becomes_nan():
    ticks = [make_tick(0, 1.5), make_tick(1001, None)]
    arrays = TickArrays.from_ticks(ticks, "true_mm", lambda tick: tick.true_mm is None)
    np.testing.assert_array_equal(arrays.columns, [[1.5, np.nan], [0, 1]])
    assert arrays.time_s == pytest.approx([0, 1001e-9], abs=1e-15)


def test_ticks_can_be_appended_after_the_arrays_are_read():
    arrays = TickArrays("true_mm", start_ns=_START_NS)
    (true_mm,) = arrays.columns
    assert true_mm.size == arrays.time_s.size == 0
    arrays.append_tick(make_tick(2_000_000, 3.0))
    assert arrays.time_s == pytest.approx([0.002])
    assert arrays.columns.tolist() == [[3.0]]
