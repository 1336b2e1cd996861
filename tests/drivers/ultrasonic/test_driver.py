"""The ultrasonic driver against simulated sensors, and the validation of its wiring."""

import errno
import math
from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from drivers.simulated.clock import SimulatedClock
from drivers.simulated.gpio import SimulatedGpio
from drivers.simulated.ultrasonic import SimulatedUltrasonicArray
from drivers.ultrasonic.driver import UltrasonicDriver
from drivers.ultrasonic.reading import EchoStatus
from drivers.ultrasonic.wiring import UltrasonicWiring
from models.plant.ultrasonic_environment import UltrasonicEnvironment, UltrasonicEnvironmentSettings

ADDRESSED = UltrasonicWiring()
DIRECT = UltrasonicWiring(
    2, 4, (5,), "direct", tuple(range(7)), tuple(range(10, 17)), ping_interval_ms=80
)
SINGLE = UltrasonicWiring(1, 1, (), "direct", (1,), (2,))


class UltrasonicFixture:
    def __init__(self, wiring, rate_hz=200):
        self.clock, self.period_ns = SimulatedClock(), round(1e9 / rate_hz)
        settings = UltrasonicEnvironmentSettings(missed_share=0.0)
        environment = UltrasonicEnvironment(settings, wiring.shape, 1000.0, seed=1)
        self.simulated = SimulatedUltrasonicArray(wiring, environment, self.clock, seed=1)
        self.driver = UltrasonicDriver(wiring, self.simulated.gpio)
        self.sensor_count = len(wiring.nodes)

    def read_frames(self, frame_count=1):
        readings = []
        while len(readings) < frame_count * self.sensor_count:
            self.clock.sleep_until(before_ns := self.clock.time_ns + self.period_ns)
            readings += filter(None, [self.driver.poll_reading(before_ns)])
            assert self.clock.time_ns == before_ns
        return readings


@pytest.mark.parametrize("rate_hz", [50, 200, 333, 2500])
@pytest.mark.parametrize("wiring", [ADDRESSED, DIRECT, replace(ADDRESSED, enable_line=None)])
def test_every_echo_is_timed_exactly_and_frame_time_matches_the_prediction(wiring, rate_hz):
    array = UltrasonicFixture(wiring, rate_hz)
    first, second = array.read_frames(), array.read_frames()
    assert sorted(reading.node for reading in second) == wiring.nodes
    for reading in second:
        expected_mm = array.simulated.last_pings[reading.node].reading_mm
        assert reading.distance_mm == pytest.approx(expected_mm, abs=1e-3)
    frame_s = (second[0].time_ns - first[0].time_ns) / 1e9
    assert frame_s == pytest.approx(wiring.compute_frame_time_s(rate_hz, 6.4), rel=1e-3)


@pytest.mark.parametrize("wiring", [ADDRESSED, DIRECT])
def test_sensor_faults_are_distinguished_and_do_not_delay_other_sensors(wiring):
    array = UltrasonicFixture(wiring)
    healthy = array.read_frames(2)
    array.simulated.environment.no_echo.flat[1] = True
    array.simulated.unplugged.add(2)
    array.simulated.stuck_high.add(3)
    readings = array.read_frames(2)
    echo_by_node = {
        reading.node: reading.echo for reading in readings if reading.distance_mm is None
    }
    assert echo_by_node == {
        1: EchoStatus.NO_ECHO,
        2: EchoStatus.NO_RESPONSE,
        3: EchoStatus.STUCK_HIGH,
    }
    assert readings[-1].time_ns - readings[0].time_ns == healthy[-1].time_ns - healthy[0].time_ns


def test_the_firing_order_avoids_the_crosstalk_of_sequential_firing(monkeypatch):
    strided = UltrasonicFixture(ADDRESSED)
    strided.read_frames(12)
    monkeypatch.setattr(UltrasonicWiring, "compute_firing_order", lambda wiring: wiring.nodes)
    sequential = UltrasonicFixture(ADDRESSED)
    sequential.read_frames(12)
    assert strided.simulated.crosstalk_count == 0
    assert sequential.simulated.crosstalk_count > 3


@given(st.integers(1, 15), st.integers(1, 15))
def test_each_sensor_fires_once_and_from_four_by_four_never_after_its_neighbour(rows, columns):
    wiring = UltrasonicWiring(rows, columns, row_lines=(1, 2, 3, 4), column_lines=(5, 6, 7, 8))
    order = wiring.compute_firing_order()
    assert sorted(order) == wiring.nodes
    coordinates = [divmod(node, columns) for node in order]
    distances = map(math.dist, coordinates, coordinates[1:] + coordinates[:1])
    assert min(rows, columns) < 4 or min(distances) >= 2


def test_a_gpio_failure_yields_line_errors_and_the_driver_recovers():
    array = UltrasonicFixture(ADDRESSED)
    array.read_frames()
    array.simulated.gpio.errno = errno.ENODEV
    assert {reading.echo for reading in array.read_frames()} == {EchoStatus.LINE_ERROR}
    array.simulated.gpio.errno = None
    assert {reading.echo for reading in array.read_frames()} == {EchoStatus.RECEIVED}


@pytest.mark.parametrize(
    ("toggles_us", "echo"),
    [
        ((500, 6500), EchoStatus.RECEIVED),
        ((500, 520), EchoStatus.GARBLED),
        ((500, 900, 1000, 6500), EchoStatus.GARBLED),
        (range(100, 1900, 10), EchoStatus.GARBLED),
        ((500, 150_000), EchoStatus.NO_ECHO),
    ],
)
def test_only_one_clean_pulse_is_a_distance(toggles_us, echo):
    clock = SimulatedClock()
    gpio = SimulatedGpio(clock, lambda: None)
    driver, reading = UltrasonicDriver(SINGLE, gpio), None
    for index, time_us in enumerate(toggles_us):
        edge_ns = 3_000_000 + 1000 * time_us
        clock.schedule_at(edge_ns, lambda high=index % 2 == 0: gpio.set_input_level(2, high))
    while not reading:
        clock.sleep_until(clock.time_ns + 1_000_000)
        reading = driver.poll_reading(clock.time_ns)
    assert reading.echo == echo
    assert reading.distance_mm == (pytest.approx(1030.2) if echo == EchoStatus.RECEIVED else None)


@pytest.mark.parametrize(
    ("overrides", "pattern"),
    [
        ({"rows": 5}, "row_lines needs 3"),
        ({"rows": 100}, "at most 254"),
        ({"holes": (16,)}, "nodes 0 to 15"),
        ({"scheme": "direct"}, "need 16 each"),
        ({"enable_line": 24}, "line 24 is used twice"),
    ],
)
def test_invalid_wiring_is_rejected(overrides, pattern):
    with pytest.raises(ValueError, match=pattern):
        UltrasonicWiring(**overrides)
