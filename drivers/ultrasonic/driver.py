"""Non-blocking state machine that triggers each ultrasonic sensor in turn and times its echo."""

from collections.abc import Callable

from drivers.errors import DeviceError
from drivers.linux.gpio import Gpio, GpioEdge
from drivers.ultrasonic.reading import MM_PER_ECHO_NS, EchoStatus, UltrasonicReading
from drivers.ultrasonic.wiring import UltrasonicWiring

# 15 mm and 5 m. A module that receives no echo ends its pulse after 36 ms or more.
_MIN_PULSE_NS, _MAX_PULSE_NS = 87_000, 29_000_000
_TRIGGER_NS = 15_000
# The kernel timestamps the edges, so the polling interval does not affect accuracy.
_EDGE_POLL_INTERVAL_NS = 2_000_000
# A tick up to this early still triggers, so that jitter does not delay a ping by a whole tick.
_TIMING_TOLERANCE_NS = 100_000


class UltrasonicDriver:
    def __init__(self, wiring: UltrasonicWiring, gpio: Gpio) -> None:
        self._interval_ns = round(wiring.ping_interval_ms * 1e6) - _TIMING_TOLERANCE_NS
        self._echo_timeout_ns = round(wiring.echo_timeout_ms * 1e6)
        self._schedule = [
            (node, *wiring.get_signal_lines(node), wiring.get_address_levels(node))
            for node in wiring.compute_firing_order()
        ]
        self._enable_levels = wiring.get_enable_levels(True)
        trigger_levels = dict.fromkeys(wiring.trigger_lines, False)
        self._idle_levels = trigger_levels | wiring.get_enable_levels(False)
        self._outputs = gpio.request_outputs(self._idle_levels | wiring.get_address_levels(0))
        try:
            self._inputs = gpio.request_inputs(wiring.echo_lines)
        except DeviceError:
            self._outputs.close()
            raise
        self._schedule_index = 0
        self._node, self._trigger_line, self._echo_line, self._address_levels = self._schedule[0]
        self._next_step: Callable[[int], UltrasonicReading | None] = self._select_sensor
        self._wake_ns = self._next_ping_ns = self._triggered_ns = self._deadline_ns = 0
        self._edges: list[GpioEdge] = []

    def poll_reading(self, now_ns: int) -> UltrasonicReading | None:
        """Call once a tick, with the monotonic time. A GPIO error gives a LINE_ERROR reading."""
        if now_ns < self._wake_ns:
            return None
        try:
            return self._next_step(now_ns)
        except OSError:
            self._triggered_ns = now_ns
            self._wake_ns = now_ns + self._interval_ns
            return self._finish_reading(EchoStatus.LINE_ERROR)

    def close(self) -> None:
        self._inputs.close()
        self._outputs.close()

    def _select_sensor(self, now_ns: int) -> None:
        self._outputs.write_levels(self._idle_levels)
        if self._address_levels:
            self._outputs.write_levels(self._address_levels)
            if self._enable_levels:
                self._outputs.write_levels(self._enable_levels)
        self._next_step = self._start_trigger_pulse
        self._wake_ns = max(self._next_ping_ns, now_ns + _TRIGGER_NS)

    def _start_trigger_pulse(self, now_ns: int) -> UltrasonicReading | None:
        self._triggered_ns, self._next_ping_ns = now_ns, now_ns + self._interval_ns
        if self._inputs.is_high(self._echo_line):
            return self._finish_reading(EchoStatus.STUCK_HIGH)
        self._outputs.write_levels({self._trigger_line: True})
        self._next_step, self._wake_ns = self._end_trigger_pulse, now_ns + _TRIGGER_NS
        return None

    def _end_trigger_pulse(self, now_ns: int) -> None:
        self._outputs.write_levels({self._trigger_line: False})
        self._edges.clear()
        self._next_step, self._wake_ns = self._poll_echo, now_ns + _EDGE_POLL_INTERVAL_NS
        self._deadline_ns = now_ns + self._echo_timeout_ns

    def _poll_echo(self, now_ns: int) -> UltrasonicReading | None:
        edges = self._edges
        # Switching the address causes spurious edges, and other sensors' pulses may end late.
        for edge in self._inputs.read_edges():
            if edge.line == self._echo_line and edge.time_ns >= self._triggered_ns:
                edges.append(edge)
        if len(edges) > 2 or (edges and not edges[0].rising):
            return self._finish_reading(EchoStatus.GARBLED)
        if len(edges) == 2:
            width_ns = edges[1].time_ns - edges[0].time_ns
            if edges[1].rising or width_ns < _MIN_PULSE_NS:
                return self._finish_reading(EchoStatus.GARBLED)
            if width_ns > _MAX_PULSE_NS:
                return self._finish_reading(EchoStatus.NO_ECHO)
            return self._finish_reading(EchoStatus.RECEIVED, width_ns * MM_PER_ECHO_NS)
        if now_ns >= self._deadline_ns:
            return self._finish_reading(EchoStatus.NO_ECHO if edges else EchoStatus.NO_RESPONSE)
        self._wake_ns = min(now_ns + _EDGE_POLL_INTERVAL_NS, self._deadline_ns)
        return None

    def _finish_reading(
        self, echo: EchoStatus, distance_mm: float | None = None
    ) -> UltrasonicReading:
        reading = UltrasonicReading(self._node, self._triggered_ns, int(echo), distance_mm)
        self._schedule_index = (self._schedule_index + 1) % len(self._schedule)
        next_sensor = self._schedule[self._schedule_index]
        self._node, self._trigger_line, self._echo_line, self._address_levels = next_sensor
        self._next_step = self._select_sensor
        return reading
