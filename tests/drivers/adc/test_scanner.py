"""The ADC drivers at byte level. The expected bytes come from the chips' data sheets."""

import errno
from types import SimpleNamespace

import pytest

from controller.simulation.adc_wiring import connect_adcs
from drivers.adc.chips import ADC_DRIVERS
from drivers.adc.scanner import HallScanner, compute_scan_time_ns
from drivers.adc.settings import AdcChipSettings, HallSettings
from drivers.errors import DeviceError
from drivers.simulated.clock import SimulatedClock

DEVICE_A, DEVICE_B = "/dev/spidev0.0", "/dev/spidev0.1"
FIELDS_MT = [-80.0 + 20 * sensor for sensor in range(9)]
parametrize_adc = pytest.mark.parametrize("adc", ADC_DRIVERS)


class AdcFixture:
    """Noiseless sensors on simulated ADCs, with a log of every frame."""

    def __init__(self, adc, **overrides):
        self.settings = HallSettings(adc=adc, **overrides)
        self.clock = SimulatedClock()
        self.field_mt = FIELDS_MT.__getitem__
        self.sensors = SimpleNamespace(
            supply_v=5.0, read_voltage=self.read_voltage, sample_noise=lambda: 0.0
        )
        self.buses = connect_adcs(self.settings, self.sensors, self.clock)
        self.spi_configs, self.log = {}, {name: [] for name in self.buses}
        for name, bus in self.buses.items():
            bus.chip.exchange_frame = self.wrap_with_log(bus.chip.exchange_frame, self.log[name])

    def read_voltage(self, sensor):
        return self.sensors.supply_v * (0.5 + self.field_mt(sensor) / 200)

    def wrap_with_log(self, exchange, log):
        def record_exchange(frame):
            reply = exchange(frame)
            log.append((frame.hex(" ").upper(), reply.hex(" ").upper(), self.clock.time_ns))
            return reply

        return record_exchange

    def open_spi(self, path, mode, speed_hz):
        self.spi_configs[path] = mode, speed_hz
        return self.buses[path].open_device(mode, speed_hz)

    def create_scanner(self):
        return HallScanner(self.settings, self.open_spi, self.clock)

    def get_sent_frames(self, name):
        return [frame for frame, _, _ in self.log[name]]

    def get_last_scan_tags(self, name):
        return [reply[-2:] for _, reply, _ in self.log[name][-5:]]

    def exchange_hex(self, frame):
        return self.buses[DEVICE_A].chip.exchange_frame(bytes.fromhex(frame)).hex(" ").upper()


def test_ads8688_starts_with_a_reset_a_wait_a_presence_check_and_its_ranges():
    fixture = AdcFixture("ads8688")
    fixture.create_scanner()
    ranges = ["0B 06 00", "0D 06 00", "0F 06 00", "11 06 00"]
    preamble = ["85 00 00 00", "02 00 00", "0A 00 00"]
    assert fixture.get_sent_frames(DEVICE_A)[:9] == [*preamble, "07 03 00", *ranges, "13 06 00"]
    assert fixture.get_sent_frames(DEVICE_B)[:9] == [*preamble, "07 43 00", *ranges, "13 05 00"]
    assert [reply[-2:] for _, reply, _ in fixture.log[DEVICE_B][1:5]] == ["FF", "00", "43", "06"]
    assert fixture.log[DEVICE_A][1][2] - fixture.log[DEVICE_A][0][2] >= 15_000_000
    assert fixture.get_sent_frames(DEVICE_A)[-1] == "C0 00 00 00 00"
    assert fixture.spi_configs == {DEVICE_A: (1, 10_000_000), DEVICE_B: (1, 10_000_000)}


def test_ads8688_scan_selects_the_next_channel_and_tags_each_sample():
    fixture = AdcFixture("ads8688")
    fixture.create_scanner().read_scan()
    selects = [f"{command} 00 00 00 00" for command in ("C4", "C8", "CC", "D0", "C0")]
    assert fixture.get_sent_frames(DEVICE_A)[-5:] == selects
    assert fixture.get_sent_frames(DEVICE_B)[-5:] == selects
    assert fixture.get_last_scan_tags(DEVICE_A) == ["03", "13", "23", "33", "43"]
    assert fixture.get_last_scan_tags(DEVICE_B) == ["07", "17", "27", "37", "46"]
    # 2.5 V in steps of 78.125 µV, and 5 V in steps of 156.25 µV, are both 32000.
    assert fixture.log[DEVICE_A][-1][1] == "00 00 7D 00 43"
    assert fixture.log[DEVICE_B][-1][1] == "00 00 7D 00 46"


def test_ads8688_plausible_counts_after_a_brown_out_are_rejected():
    fixture = AdcFixture("ads8688")
    scanner = fixture.create_scanner()
    fixture.buses[DEVICE_A].chip.reset_chip()
    assert scanner.read_scan().error_message == f"{DEVICE_A}: a sample failed validation"
    assert fixture.log[DEVICE_A][-8][1] == "00 00 9F 40 00"
    assert scanner.read_scan().fields_mt == pytest.approx(FIELDS_MT, abs=0.01)


def test_ads8688_channel_sequence_error_loses_one_scan():
    fixture = AdcFixture("ads8688")
    scanner = fixture.create_scanner()
    fixture.exchange_hex("C8 00 00 00 00")
    assert scanner.read_scan().fields_mt == []
    assert scanner.read_scan().fields_mt == pytest.approx(FIELDS_MT, abs=0.01)


def test_ads8688_rejects_a_scan_when_the_sensors_supply_is_out_of_range():
    fixture = AdcFixture("ads8688")
    scanner = fixture.create_scanner()
    fixture.sensors.supply_v = 3.3
    assert scanner.read_scan().error_message == "the sensors' supply reads 3.30 V"


def test_ad7689_sends_two_frames_more_than_it_has_channels():
    fixture = AdcFixture("ad7689")
    fixture.create_scanner().read_scan()
    first_bytes = ("F1", "F3", "F5", "F7", "F9", "F1", "F1")
    assert fixture.get_sent_frames(DEVICE_A)[-7:] == [f"{first} C0 00 00" for first in first_bytes]
    assert fixture.spi_configs[DEVICE_B] == (0, 10_000_000)


def test_ad7689_returns_a_conversion_two_frames_later():
    fixture = AdcFixture("ad7689")
    fixture.create_scanner()
    replies = [fixture.exchange_hex(f"{first} C0 00 00") for first in ("F9", "F1", "F1", "F1")]
    assert replies[2] == "80 00 F9 C3"
    assert replies[1] == replies[3] == "19 9A F1 C3"


def test_ad7689_never_reports_its_undefined_results_after_a_brown_out():
    fixture = AdcFixture("ad7689")
    scanner = fixture.create_scanner()
    fixture.buses[DEVICE_B].chip.reset_chip()
    assert scanner.read_scan().fields_mt == []
    assert scanner.read_scan().fields_mt == pytest.approx(FIELDS_MT, abs=0.01)


def test_mcp3208_sends_one_frame_per_channel_and_ignores_the_floating_bits():
    chips = (AdcChipSettings(DEVICE_A, 8), AdcChipSettings(DEVICE_B, 1))
    fixture = AdcFixture("mcp3208", chips=chips)
    assert fixture.create_scanner().read_scan().fields_mt == pytest.approx(FIELDS_MT, abs=0.03)
    assert fixture.get_sent_frames(DEVICE_A)[-8:] == [
        f"{first} {second} 00" for first in ("06", "07") for second in ("00", "40", "80", "C0")
    ]
    assert fixture.log[DEVICE_A][-4][1] == "FF E8 00"
    assert fixture.spi_configs[DEVICE_A] == (0, 2_000_000)


@parametrize_adc
@pytest.mark.parametrize("supply_v", [4.6, 5.0, 5.1])
def test_fields_are_independent_of_the_supply_voltage(adc, supply_v):
    fixture = AdcFixture(adc)
    fixture.sensors.supply_v = supply_v
    assert fixture.create_scanner().read_scan().fields_mt == pytest.approx(FIELDS_MT, abs=0.03)


@parametrize_adc
def test_a_scan_is_current_and_reports_each_sample_time(adc):
    fixture = AdcFixture(adc)
    scanner = fixture.create_scanner()
    fixture.clock.sleep_until(50_000_000)
    # The field ramps at 0.1 mT/µs, so each reading encodes its sample time.
    fixture.field_mt = lambda _: (fixture.clock.time_ns - 50_000_000) / 1e4
    scan = scanner.read_scan()
    assert fixture.clock.time_ns - 50_000_000 == compute_scan_time_ns(fixture.settings)
    sampled_ns = [50_000_000 + 1e4 * field_mt for field_mt in scan.fields_mt]
    reported_ns = [scan.time_ns + (sensor - 4) * scan.interval_ns for sensor in range(9)]
    assert scan.time_ns == pytest.approx(sum(sampled_ns) / 9, abs=500)
    assert reported_ns == pytest.approx(sampled_ns, abs=20_000 if adc == "ad7689" else 500)


@parametrize_adc
@pytest.mark.parametrize("stuck_byte", [0x00, 0xFF])
def test_stuck_miso_is_detected_at_startup_and_while_scanning(adc, stuck_byte):
    fixture = AdcFixture(adc)
    scanner = fixture.create_scanner()
    fixture.buses[DEVICE_B].stuck_byte = stuck_byte
    assert scanner.read_scan()[2:] == ([], f"{DEVICE_B}: a sample failed validation")
    with pytest.raises(DeviceError, match=f"{DEVICE_B}: no {adc.upper()} detected.*MISO"):
        fixture.create_scanner()


@parametrize_adc
def test_one_sensor_at_zero_volts_is_passed_to_the_estimator(adc):
    fixture = AdcFixture(adc)
    fixture.field_mt = lambda sensor: -100.0 if sensor == 2 else 0.0
    assert fixture.create_scanner().read_scan().fields_mt[2] == pytest.approx(-100, abs=0.03)


@parametrize_adc
def test_a_failed_transfer_rejects_the_scan(adc):
    fixture = AdcFixture(adc)
    scanner = fixture.create_scanner()
    fixture.buses[DEVICE_A].errno = errno.EIO
    assert scanner.read_scan()[2:] == ([], f"{DEVICE_A}: Input/output error")
    with pytest.raises(DeviceError, match="a transfer failed"):
        fixture.create_scanner()


@pytest.mark.parametrize("adc", ["ads8688", "ad7689"])
def test_shifted_bits_are_diagnosed(adc):
    fixture = AdcFixture(adc)
    fixture.buses[DEVICE_A].chip.max_speed_hz = 1_000_000
    with pytest.raises(DeviceError, match="The bits are shifted"):
        fixture.create_scanner()


@pytest.mark.parametrize(
    ("installed", "configured"),
    [(a, b) for a in ADC_DRIVERS for b in ("ads8688", "ad7689") if a != b],
)
def test_a_chip_with_read_back_is_not_mistaken_for_another(installed, configured):
    fixture = AdcFixture(installed)
    fixture.settings = HallSettings(adc=configured)
    with pytest.raises(DeviceError, match=f"no {configured.upper()} detected"):
        fixture.create_scanner()


def test_an_spi_clock_above_the_chip_limit_is_rejected():
    with pytest.raises(ValueError, match=r"too fast for the MCP3208. Use at most 2000000"):
        HallSettings(adc="mcp3208", spi_hz=10_000_000)


def test_only_the_ads8688_needs_a_channel_for_the_supply():
    full_chips = (AdcChipSettings(DEVICE_A, 8),)
    assert not HallSettings(adc="ad7689", chips=full_chips).reads_supply
    with pytest.raises(ValueError, match="needs a free channel"):
        HallSettings(chips=full_chips)
