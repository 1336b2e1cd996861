"""Linear filters over a grid, with a cost proportional to the node count."""

from collections.abc import Callable

import numpy as np

from models.arrays import FloatArray, IntArray
from models.fusion import compute_lmmse
from models.ranging.nodes import GridShape

# A long axis is filtered in blocks, each of which reads _HALO_NODES more on either side.
_BLOCK_NODES = 48
_HALO_NODES = 12
# Grids of at most this many nodes have all their stencils precomputed.
_MAX_PRECOMPUTED_NODES = 256


def build_gaussian_kernel(count: int, width_nodes: float) -> FloatArray:
    """Return the Gaussian of the pairwise distances between `count` nodes in a line."""
    distances = np.subtract.outer(np.arange(count), np.arange(count)) / width_nodes
    # Far tails would become subnormal numbers, which are slow to multiply.
    return np.where(abs(distances) < 9, np.exp(-(distances**2) / 2), 0.0)


def build_averaging_matrix(count: int, width_nodes: float) -> FloatArray:
    weights = build_gaussian_kernel(count, width_nodes)
    return weights / float(weights.sum(axis=1).max())


def build_lmmse_matrix(count: int, width_nodes: float, roughness: float) -> FloatArray:
    """Return the LMMSE smoother for a smooth signal plus white noise of variance `roughness`."""
    covariance = build_gaussian_kernel(count, width_nodes)
    return compute_lmmse(covariance, covariance, covariance + roughness * np.eye(count))[0]


class SeparableGridFilter:
    """Applies one matrix along the rows and one along the columns."""

    def __init__(self, shape: GridShape, build_matrix: Callable[[int], FloatArray]) -> None:
        self._shape = shape
        self._row_blocks = _build_blocks(shape[0], build_matrix)
        self._column_blocks = [
            (window, block.T.copy()) for window, block in _build_blocks(shape[1], build_matrix)
        ]

    def __call__(self, flat: FloatArray) -> FloatArray:
        grid = flat.reshape(self._shape)
        parts = [block @ grid[window] for window, block in self._row_blocks]
        grid = parts[0] if len(parts) == 1 else np.concatenate(parts)
        parts = [grid[:, window] @ block for window, block in self._column_blocks]
        return (parts[0] if len(parts) == 1 else np.concatenate(parts, axis=1)).ravel()


def _build_blocks(
    count: int, build_matrix: Callable[[int], FloatArray]
) -> list[tuple[slice, FloatArray]]:
    span = _BLOCK_NODES + 2 * _HALO_NODES
    if count <= span:
        return [(slice(None), build_matrix(count))]
    full_matrix, blocks = build_matrix(span), []
    for first in range(0, count, _BLOCK_NODES):
        start = min(max(first - _HALO_NODES, 0), count - span)
        blocks.append((slice(start, start + span), full_matrix[first - start :][:_BLOCK_NODES]))
    return blocks


class AveragingStencil:
    """Maps a node index to the indices and averaging weights of the nodes within `radius`."""

    def __init__(self, shape: GridShape, width_nodes: float, radius: int) -> None:
        self._column_count = shape[1]
        self._axes = [_build_axis_stencils(count, width_nodes, radius) for count in shape]
        self._cache: dict[int, tuple[IntArray, FloatArray]] = {}
        if shape[0] * shape[1] <= _MAX_PRECOMPUTED_NODES:
            self._cache = {
                node_index: self(node_index) for node_index in range(shape[0] * shape[1])
            }
        self.centre_weight = float(self(0)[1][0])

    def __call__(self, node_index: int) -> tuple[IntArray, FloatArray]:
        if cached := self._cache.get(node_index):
            return cached
        row, column = divmod(node_index, self._column_count)
        rows, row_weights = self._axes[0][row]
        columns, column_weights = self._axes[1][column]
        node_indices = rows[:, None] * self._column_count + columns
        weights = row_weights[:, None] * column_weights
        return node_indices.ravel(), weights.ravel()


def _build_axis_stencils(
    count: int, width_nodes: float, radius: int
) -> list[tuple[IntArray, FloatArray]]:
    by_distance = build_averaging_matrix(min(count, 2 * radius + 1), width_nodes)[0]
    spans = (
        np.arange(max(index - radius, 0), min(index + radius + 1, count)) for index in range(count)
    )
    return [(span, by_distance[abs(span - index)]) for index, span in enumerate(spans)]
