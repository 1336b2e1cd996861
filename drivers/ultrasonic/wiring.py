"""The wiring of an ultrasonic sensor array, and the order and rate of its pings."""

import math
from dataclasses import dataclass
from typing import Annotated, Literal

from annotated_types import Ge, Le

from drivers.linux.gpio import GpioBackend

MAX_NODES = 254
"""The maximum number of entries in a CANopen array."""

GpioLine = Annotated[int, Ge(0), Le(1023)]

# Some modules take 2.3 ms to raise the echo line, and signal a missing echo by a pulse of 38 ms.
RISE_MS = 2.5
_MAX_ECHO_TIMEOUT_MS = 45.0
# A ping takes a tick to select, one to raise the trigger and one to lower it.
_SETUP_TICKS = 3


def _check_address_width(name: str, size: int, address_lines: tuple[int, ...]) -> None:
    bit_count = (size - 1).bit_length()
    if len(address_lines) < bit_count:
        raise ValueError(f"{name}_lines needs {bit_count} lines for {size} {name}s. Add lines.")


@dataclass(frozen=True, slots=True)
class UltrasonicWiring:
    """The ultrasonic sensors' grid and GPIO lines. On a Raspberry Pi, lines are BCM numbers."""

    rows: Annotated[int, Ge(1), Le(MAX_NODES)] = 4
    """Rows of the grid. Nodes are numbered row by row, from 0."""
    columns: Annotated[int, Ge(1), Le(MAX_NODES)] = 4
    """Columns of the grid."""
    holes: tuple[int, ...] = ()
    """Nodes that have no sensor."""
    scheme: Literal["addressed", "direct"] = "addressed"
    """`addressed`: multiplexers route one trigger and one echo to a row and column. `direct`: each
    sensor has two lines of its own."""
    trigger_lines: tuple[GpioLine, ...] = (23,)
    """One line if addressed. If direct, one for each sensor, in the order of their nodes."""
    echo_lines: tuple[GpioLine, ...] = (24,)
    """Ordered like `trigger_lines`. The echo signal is 5 V, so it needs a voltage divider."""
    row_lines: tuple[GpioLine, ...] = (5, 6)
    """If addressed: the row in binary, least significant bit first."""
    column_lines: tuple[GpioLine, ...] = (12, 13)
    """If addressed: the column in binary, least significant bit first."""
    enable_line: GpioLine | None = 22
    """If addressed: the multiplexers' enable, active low."""
    chip: str | None = None
    """The GPIO device. The default is the pin header's chip on a Raspberry Pi."""
    output_backend: GpioBackend = "gpiod"
    """The library for the outputs. Echoes always use gpiod, for its kernel timestamps."""
    ping_interval_ms: Annotated[float, Ge(15), Le(10_000)] = 60.0
    """Time between pings. One sensor fires at a time, and its burst must decay before the next."""

    def __post_init__(self) -> None:
        node_count = self.rows * self.columns
        if node_count > MAX_NODES:
            raise ValueError(f"rows and columns make {node_count} nodes. Use at most {MAX_NODES}.")
        if not set(self.holes) < set(range(node_count)):
            raise ValueError(f"holes must be a proper subset of nodes 0 to {node_count - 1}.")
        required_count = 1 if self.scheme == "addressed" else len(self.nodes)
        if not len(self.trigger_lines) == len(self.echo_lines) == required_count:
            raise ValueError(
                f"trigger_lines and echo_lines need {required_count} each, for {self.scheme} "
                f"wiring of {len(self.nodes)} sensors. List that many lines."
            )
        lines = [*self.trigger_lines, *self.echo_lines]
        if self.scheme == "addressed":
            _check_address_width("row", self.rows, self.row_lines)
            _check_address_width("column", self.columns, self.column_lines)
            lines += [*self.row_lines, *self.column_lines, *self.get_enable_levels(False)]
        if duplicates := sorted({line for line in lines if lines.count(line) > 1}):
            raise ValueError(f"line {duplicates[0]} is used twice. Give each signal its own line.")

    @property
    def shape(self) -> tuple[int, int]:
        return self.rows, self.columns

    @property
    def nodes(self) -> list[int]:
        """The nodes that have a sensor."""
        return [node for node in range(self.rows * self.columns) if node not in self.holes]

    @property
    def echo_timeout_ms(self) -> float:
        return min(_MAX_ECHO_TIMEOUT_MS, 0.75 * self.ping_interval_ms)

    def get_signal_lines(self, node: int) -> tuple[int, int]:
        """Return a sensor's trigger line and echo line."""
        index = 0 if self.scheme == "addressed" else self.nodes.index(node)
        return self.trigger_lines[index], self.echo_lines[index]

    def get_address_levels(self, node: int) -> dict[int, bool]:
        if self.scheme == "direct":
            return {}
        row, column = divmod(node, self.columns)
        return {
            line: bool(coordinate >> bit & 1)
            for lines, coordinate in ((self.row_lines, row), (self.column_lines, column))
            for bit, line in enumerate(lines)
        }

    def get_enable_levels(self, enabled: bool) -> dict[int, bool]:
        if self.scheme == "direct" or self.enable_line is None:
            return {}
        return {self.enable_line: not enabled}

    def compute_frame_time_s(self, rate_hz: float, flight_ms: float) -> float:
        """Return the time in which every sensor fires once, for echoes of up to `flight_ms`."""

        def count_ticks(duration_ms: float) -> int:
            return math.ceil(duration_ms * rate_hz / 1000 - 1e-6)

        echo_ticks = _SETUP_TICKS + count_ticks(RISE_MS + flight_ms)
        ping_ticks = max(count_ticks(self.ping_interval_ms), echo_ticks)
        return len(self.nodes) * ping_ticks / rate_hz

    def compute_firing_order(self) -> list[int]:
        """Return the nodes at the stride that maximises the distance between consecutive pings."""
        nodes = self.nodes

        def build_order(stride: int) -> list[int]:
            return [nodes[slot * stride % len(nodes)] for slot in range(len(nodes))]

        def compute_min_distances(stride: int) -> list[float]:
            coordinates = [divmod(node, self.columns) for node in build_order(stride)]
            return [
                min(map(math.dist, coordinates, coordinates[lag:] + coordinates[:lag]))
                for lag in (1, 2)
            ]

        strides = [step for step in range(1, len(nodes) + 1) if math.gcd(step, len(nodes)) == 1]
        return build_order(max(strides, key=compute_min_distances))
