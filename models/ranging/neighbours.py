"""The paper's neighbour discovery (its Algorithm 1), on a directed graph of links."""

from collections.abc import Mapping, Set
from itertools import product
from typing import NamedTuple

from models.ranging.nodes import GridShape

Links = Mapping[int, Set[int]]
"""For each node, the nodes that receive its messages."""


class NeighbourSets(NamedTuple):
    """The receivers of one node, grouped by the number of relays on the return path."""

    direct: set[int]
    one_relay: set[int]
    two_relays: set[int]

    @property
    def all(self) -> set[int]:
        return self.direct | self.one_relay | self.two_relays


def discover_neighbours(links: Links, node_index: int) -> NeighbourSets:
    neighbours = NeighbourSets(set(), set(), set())
    for other in links[node_index]:
        reached = links[other]
        for neighbour_set in neighbours:
            if node_index in reached:
                neighbour_set.add(other)
                break
            reached = {next_node for relay in reached for next_node in links[relay]}
    return neighbours


def build_grid_links(shape: GridShape) -> dict[int, set[int]]:
    """Link each node to its 8-connected neighbours."""
    row_count, column_count = shape
    return {
        row * column_count + column: {
            r * column_count + c
            for r in range(max(row - 1, 0), min(row + 2, row_count))
            for c in range(max(column - 1, 0), min(column + 2, column_count))
            if (r, c) != (row, column)
        }
        for row, column in product(range(row_count), range(column_count))
    }
