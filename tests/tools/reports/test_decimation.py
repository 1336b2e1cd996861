"""Min-max decimation of plotted tables."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from tools.reports.decimation import decimate_min_max


@given(st.integers(1, 3000), st.integers(1, 200), st.integers(0, 99))
def test_decimation_preserves_a_single_tick_spike_and_its_time(row_count, bucket_count, seed):
    rng = np.random.default_rng(seed)
    table = np.column_stack([np.arange(row_count), rng.normal(size=row_count)])
    table[rng.random(row_count) < 0.2, 1] = np.nan
    table[spike_index := rng.integers(row_count), 1] = rng.choice([-50, 50])
    decimated = decimate_min_max(table, bucket_count)
    assert len(decimated) <= 2 * bucket_count
    assert (np.diff(decimated[:, 0]) >= 0).all()
    spike_time = decimated[np.nanargmax(np.abs(decimated[:, 1])), 0]
    assert abs(spike_time - spike_index) <= row_count / bucket_count
    assert np.nanmax(np.abs(decimated[:, 1])) == 50
