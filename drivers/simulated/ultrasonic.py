"""HC-SR04 modules and their multiplexers, behind simulated GPIO lines."""

import math
from typing import Generic, NamedTuple, TypeVar

import numpy as np

from drivers.simulated.clock import SimulatedClock
from drivers.simulated.gpio import SimulatedGpio
from drivers.simulated.physics import EchoSource
from drivers.ultrasonic.reading import MM_PER_ECHO_NS
from drivers.ultrasonic.wiring import UltrasonicWiring

_MIN_TRIGGER_NS = 10_000
_RISE_NS = (450_000, 2_300_000)
_NO_ECHO_NS = 38_000_000
# A burst's last reflection arrives within this range, and adjacent sensors receive it too.
_REFLECTION_NS = (20_000_000, 70_000_000)
_CROSSTALK_RADIUS_NODES = 1.5

_Environment = TypeVar("_Environment", bound=EchoSource)


class PingGroundTruth(NamedTuple):
    """One node's values from the grids that `EchoSource.advance_time` returns."""

    reading_mm: float
    true_mm: float
    ideal_mm: float
    faulted: bool


class SimulatedUltrasonicArray(Generic[_Environment]):
    def __init__(
        self,
        wiring: UltrasonicWiring,
        environment: _Environment,
        clock: SimulatedClock,
        seed: int,
    ) -> None:
        self._wiring, self._clock = wiring, clock
        self._rng = np.random.default_rng([seed, 2])
        self.environment = environment
        self.gpio = SimulatedGpio(clock, self._handle_write)
        self._signal_lines = {node: wiring.get_signal_lines(node) for node in wiring.nodes}
        self._address_lines = list(wiring.get_address_levels(0))
        self._nodes_by_address = {
            tuple(wiring.get_address_levels(node).values()): node for node in wiring.nodes
        }
        self._rise_ns = self._rng.integers(*_RISE_NS, wiring.rows * wiring.columns).tolist()
        self._connected: list[int] = []
        self._trigger_rise_ns: dict[int, int] = {}
        self._echoing: set[int] = set()
        self._last_update_ns = clock.time_ns
        self._reflections: list[tuple[int, int]] = []
        self.last_pings: dict[int, PingGroundTruth] = {}
        """The ground truth of each node's last ping, for measuring errors."""
        self.crosstalk_count = 0
        # Faults to inject, in addition to the environment's.
        self.unplugged: set[int] = set()
        self.stuck_high: set[int] = set()

    def _handle_write(self) -> None:
        wiring, levels = self._wiring, self.gpio.levels
        connected = list(self._signal_lines)
        if wiring.scheme == "addressed":
            node = self._nodes_by_address.get(tuple(levels[line] for line in self._address_lines))
            enabled = wiring.get_enable_levels(True).items() <= levels.items()
            connected = [node] if enabled and node is not None else []
            if connected != self._connected:
                # Switching the multiplexer causes a spurious pulse.
                self.gpio.set_input_level(wiring.echo_lines[0], True)
                self.gpio.set_input_level(wiring.echo_lines[0], False)
        self._connected = connected
        for node in connected:
            self._update_echo_line(node)
            if levels[self._signal_lines[node][0]]:
                self._trigger_rise_ns.setdefault(node, self._clock.time_ns)
            elif node in self._trigger_rise_ns:
                width_ns = self._clock.time_ns - self._trigger_rise_ns.pop(node)
                busy = node in self._echoing or node in self.stuck_high
                if width_ns >= _MIN_TRIGGER_NS and not busy and node not in self.unplugged:
                    self._simulate_ping(node)

    def _update_echo_line(self, node: int) -> None:
        if node in self._connected:
            _, echo_line = self._signal_lines[node]
            self.gpio.set_input_level(echo_line, node in self._echoing or node in self.stuck_high)

    def _simulate_ping(self, node: int) -> None:
        clock, columns = self._clock, self._wiring.columns
        sample = self.environment.advance_time((clock.time_ns - self._last_update_ns) * 1e-9)
        self._last_update_ns = clock.time_ns
        self.last_pings[node] = ping = PingGroundTruth._make(grid.item(node) for grid in sample)
        rise_ns = clock.time_ns + self._rise_ns[node]
        has_echo = not math.isnan(ping.reading_mm)
        fall_ns = rise_ns + (round(ping.reading_mm / MM_PER_ECHO_NS) if has_echo else _NO_ECHO_NS)
        self._reflections = [
            reflection for reflection in self._reflections if reflection[0] > clock.time_ns
        ]
        for arrival_ns, source in self._reflections:
            distance_nodes = math.dist(divmod(source, columns), divmod(node, columns))
            if rise_ns < arrival_ns < fall_ns and distance_nodes < _CROSSTALK_RADIUS_NODES:
                fall_ns = arrival_ns
                self.crosstalk_count += 1
        self._reflections.append((clock.time_ns + int(self._rng.integers(*_REFLECTION_NS)), node))
        clock.schedule_at(rise_ns, lambda: self._set_echo(node, True))
        clock.schedule_at(fall_ns, lambda: self._set_echo(node, False))

    def _set_echo(self, node: int, high: bool) -> None:
        if high:
            self._echoing.add(node)
        else:
            self._echoing.discard(node)
        self._update_echo_line(node)
