"""Min-max decimation for plots, which preserves every peak."""

import numpy as np

from models.arrays import FloatArray, IntArray


def compute_envelope(table: FloatArray, start_indices: IntArray) -> FloatArray:
    """Return two rows, each column's min and max, for the bucket at each of `start_indices`."""
    minima = np.fmin.reduceat(table, start_indices)
    maxima = np.fmax.reduceat(table, start_indices)
    pairs = np.stack([minima, maxima], axis=1)
    # In a falling bucket the maximum comes first; otherwise a ramp would plot as a sawtooth.
    falling = table[start_indices] > table[np.append(start_indices[1:], len(table)) - 1]
    return np.where(falling[:, None], pairs[:, ::-1], pairs).reshape(-1, table.shape[1])


def decimate_min_max(table: FloatArray, bucket_count: int) -> FloatArray:
    """Reduce `table` to at most 2 rows per bucket. Buckets are equal spans of column 0, time."""
    if len(table) <= 2 * bucket_count:
        return table
    time_s = table[:, 0]
    edges_s = np.linspace(time_s[0], time_s[-1], bucket_count, endpoint=False)
    return compute_envelope(table, np.unique(np.searchsorted(time_s, edges_s)))
