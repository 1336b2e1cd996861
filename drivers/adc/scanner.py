"""Reads a scan, one sample of every Hall sensor, and converts it to millitesla."""

from statistics import fmean, linear_regression
from typing import NamedTuple

from drivers.adc.base import NOMINAL_SUPPLY_V, Adc, AdcWiring
from drivers.adc.settings import HallSettings
from drivers.errors import DeviceError
from drivers.linux.clock import Clock
from drivers.linux.spi import FRAME_GAP_NS, SpiDeviceFactory

# The sensors need 4.5 to 6 V. Far outside that, the supply or its sense wire has failed.
_SUPPLY_RANGE_V = (4.2, 6.3)
# A scan longer than factor × nominal time + allowance was preempted: its sample times are unknown.
_MAX_SCAN_TIME_FACTOR = 3
_MAX_PREEMPTION_NS = 2_000_000


class HallScan(NamedTuple):
    time_ns: int
    """When the middle sensor was sampled."""
    interval_ns: int
    """Time between the samples of consecutive sensors."""
    fields_mt: list[float]
    """Empty if the scan was rejected."""
    error_message: str = ""


def _count_frames(settings: HallSettings) -> int:
    extra_frame_count = len(settings.chips) * settings.adc_class.extra_frame_count
    return settings.sensor_count + settings.reads_supply + extra_frame_count


def _get_sample_frame_indices(settings: HallSettings) -> list[int]:
    """Return the index of the frame in which each sensor is sampled."""
    adc_class = settings.adc_class
    frame_indices: list[int] = []
    first_index = adc_class.first_sample_frame
    for chip in settings.chips:
        frame_indices += range(first_index, first_index + chip.sensors)
        first_index += chip.sensors + adc_class.extra_frame_count
    return frame_indices


def compute_scan_time_ns(settings: HallSettings) -> int:
    """Return the nominal SPI bus time of one scan."""
    transfer_ns = settings.adc_class.frame_bytes * 8_000_000_000 // settings.clock_hz
    return _count_frames(settings) * (FRAME_GAP_NS + transfer_ns)


def open_adc(
    settings: HallSettings, wiring: AdcWiring, open_spi: SpiDeviceFactory, clock: Clock
) -> Adc:
    spi = open_spi(wiring.device_path, settings.adc_class.spi_mode, settings.clock_hz)
    try:
        return settings.adc_class(spi, wiring, clock)
    except OSError as error:
        raise DeviceError(
            f"{wiring.device_path}: a transfer failed: {error.strerror}. Check the SPI overlay."
        ) from None


class HallScanner:
    def __init__(self, settings: HallSettings, open_spi: SpiDeviceFactory, clock: Clock) -> None:
        self._settings = settings
        self._clock = clock
        self._chips = [
            (wiring.device_path, open_adc(settings, wiring, open_spi, clock))
            for wiring in settings.wirings
        ]
        self._reads_supply = settings.reads_supply
        self._frame_count = _count_frames(settings)
        # A pipelined ADC leaves a gap between chips, so a line is fitted to the sample times.
        sample_frames = _get_sample_frame_indices(settings)
        self._middle_frame = fmean(sample_frames)
        self._frames_per_sensor = linear_regression(range(len(sample_frames)), sample_frames).slope
        self._volts_per_count = [scale for _, adc in self._chips for scale in adc.volts_per_count]
        self._sensor_count = settings.sensor_count
        nominal_scan_ns = compute_scan_time_ns(settings)
        self._max_scan_ns = _MAX_SCAN_TIME_FACTOR * nominal_scan_ns + _MAX_PREEMPTION_NS

    def read_scan(self) -> HallScan:
        start_ns = self._clock.get_time_ns()
        counts: tuple[int, ...] = ()
        for device, adc in self._chips:
            try:
                chip_counts = adc.read_counts()
            except OSError as error:
                return HallScan(start_ns, 0, [], f"{device}: {error.strerror}")
            if chip_counts is None:
                return HallScan(start_ns, 0, [], f"{device}: a sample failed validation")
            counts += chip_counts
        elapsed_ns = self._clock.get_time_ns() - start_ns
        if elapsed_ns > self._max_scan_ns:
            return HallScan(start_ns, 0, [], f"a scan stalled for {elapsed_ns / 1e6:.0f} ms")
        frame_ns = elapsed_ns // self._frame_count
        supply_v = NOMINAL_SUPPLY_V
        if self._reads_supply:
            supply_v = counts[-1] * self._volts_per_count[-1]
            if not _SUPPLY_RANGE_V[0] < supply_v < _SUPPLY_RANGE_V[1]:
                return HallScan(start_ns, 0, [], f"the sensors' supply reads {supply_v:.2f} V")
        # The sensors are ratiometric: their offset and sensitivity scale with the supply.
        full_scale_mt = 1e3 * NOMINAL_SUPPLY_V / self._settings.sensitivity_mv_per_mt
        mt_per_count = self._volts_per_count[0] * full_scale_mt / supply_v
        zero_mt = full_scale_mt / 2
        fields_mt = [count * mt_per_count - zero_mt for count in counts[: self._sensor_count]]
        middle_ns = start_ns + int(frame_ns * self._middle_frame)
        return HallScan(middle_ns, round(frame_ns * self._frames_per_sensor), fields_mt)
