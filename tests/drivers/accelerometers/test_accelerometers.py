"""The accelerometer drivers against register-level chip models."""

import errno

import numpy as np
import pytest

from drivers.accelerometers.chips import AccelerometerSettings, open_accelerometer
from drivers.errors import DeviceError
from drivers.simulated.accelerometers import SimulatedAdxl345, SimulatedIis3dwb
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.spi import SimulatedSpi

CHIPS = {"iis3dwb": lambda: SimulatedIis3dwb(trim=-7), "adxl345": SimulatedAdxl345}
parametrize_chip = pytest.mark.parametrize("name", CHIPS)


class AccelerometerFixture:
    """A chip whose X axis is a sample counter, so that a lost sample is detectable."""

    def __init__(self, name):
        self.clock, self.chip, self.sample_count = SimulatedClock(), CHIPS[name](), 0
        self.chip.source = self.generate_samples
        self.spi = SimulatedSpi(self.chip, self.clock)

    def generate_samples(self):
        indices = np.arange(self.sample_count, int(self.clock.time_ns * 1e-9 * self.chip.rate_hz))
        self.sample_count += len(indices)
        return np.column_stack((indices % 50 / 25, 0 * indices - 0.5, 0 * indices + 1.0))

    def open_driver(self, name, read_rate_hz=1000, **settings):
        self.period_ns = round(1e9 / read_rate_hz)
        self.driver = open_accelerometer(
            AccelerometerSettings(chip=name, **settings),
            lambda _, mode, speed_hz: self.spi.open_device(mode, speed_hz),
            self.clock,
            read_rate_hz,
        )
        return self

    def read_samples(self, tick_count):
        bursts, start_ns = [], self.clock.time_ns
        for tick in range(1, tick_count + 1):
            self.clock.sleep_until(start_ns + tick * self.period_ns)
            bursts.append(self.driver.read_burst())
        counts = np.frombuffer(b"".join(burst.samples for burst in bursts), "<i2").reshape(-1, 3)
        return counts * self.driver.scale.g_per_count, sum(burst.gap for burst in bursts)


def is_contiguous(samples_g):
    return len(samples_g) > 0 and set(np.diff(np.rint(samples_g[:, 0] * 25)) % 50) == {1}


@parametrize_chip
@pytest.mark.parametrize(("read_rate_hz", "range_g"), [(200, 2), (1000, 16), (2500, 8)])
def test_every_sample_arrives_once_in_order_and_in_g(name, read_rate_hz, range_g):
    fixture = AccelerometerFixture(name).open_driver(name, read_rate_hz, range_g=range_g)
    samples_g, gap_count = fixture.read_samples(read_rate_hz // 5)
    assert is_contiguous(samples_g)
    assert gap_count == 0
    assert fixture.driver.scale.rate_hz == fixture.chip.rate_hz
    assert len(samples_g) == pytest.approx(fixture.chip.rate_hz / 5, abs=2)
    assert np.allclose(samples_g[:, 1:], [-0.5, 1], atol=0.005)


@parametrize_chip
def test_a_late_tick_loses_nothing_and_no_read_grows_with_the_backlog(name):
    fixture = AccelerometerFixture(name).open_driver(name)
    before, _ = fixture.read_samples(5)
    fixture.clock.sleep_until(fixture.clock.time_ns + 6_000_000)
    first, _ = fixture.read_samples(1)
    assert len(first) <= 2 * fixture.chip.rate_hz / 1000
    assert is_contiguous(np.vstack((before, first, fixture.read_samples(30)[0])))


@parametrize_chip
def test_an_overrun_is_reported_once_and_new_samples_follow(name):
    fixture = AccelerometerFixture(name).open_driver(name)
    fixture.clock.sleep_until(fixture.clock.time_ns + 50_000_000)
    samples_g, gap_count = fixture.read_samples(11)
    assert gap_count == 1
    assert is_contiguous(samples_g)
    assert len(samples_g) == pytest.approx(fixture.chip.rate_hz / 100, abs=2)


@parametrize_chip
@pytest.mark.parametrize(
    ("fault", "value"), [("stuck_byte", byte) for byte in (0, 0xFF, 1)] + [("errno", errno.EIO)]
)
def test_a_failed_bus_gives_no_samples(name, fault, value):
    fixture = AccelerometerFixture(name).open_driver(name)
    setattr(fixture.spi, fault, value)
    assert len(fixture.read_samples(60)[0]) == 0
    with pytest.raises(DeviceError, match="/dev/spidev"):
        fixture.open_driver(name)


@parametrize_chip
def test_a_chip_is_reconfigured_after_a_power_cycle(name):
    fixture = AccelerometerFixture(name).open_driver(name)
    fixture.chip.reset_chip()
    assert len(fixture.read_samples(40)[0]) == 0
    samples_g, gap_count = fixture.read_samples(40)
    assert gap_count == 1
    assert is_contiguous(samples_g)


def test_a_wrong_chip_id_is_rejected():
    with pytest.raises(DeviceError, match="expected an ADXL345 with ID 0xe5, but read"):
        fixture = AccelerometerFixture("iis3dwb")
        fixture.open_driver("adxl345")
