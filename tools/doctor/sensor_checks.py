"""Checks each ADC, the sensor supply and each Hall sensor, without a position model."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from controller.commissioning.diagnostics.adc_probe import is_adc_responding, sample_voltages
from controller.realtime.backend import Backend
from drivers.adc.base import NOMINAL_SUPPLY_V, AdcWiring
from drivers.adc.chips import AdcName
from drivers.adc.scanner import open_adc
from drivers.adc.settings import HallSettings
from drivers.errors import DeviceError
from models.arrays import FloatArray
from models.position.sensor_statistics import (
    NO_MAGNET_MT,
    StaticSensorStatistics,
    compute_static_statistics,
    find_unexplained_saturation,
)
from tools.doctor.check_result import CheckResult, CheckStatus, filter_failures

_SLOW_SPI_HZ = 500_000
# An MCP3208's response is indistinguishable from that of another chip, or from noise.
_IDENTIFIABLE_ADCS: tuple[AdcName, ...] = ("ads8688", "ad7689")
_SUPPLY_RANGE_V = (4.5, 6.0)
_UNPOWERED_V = 1.0
_WEAK_FIELD_MT = 20.0
_MAX_NOISE_MT = 0.2
# Limits on a sensor's noise, relative to the median of all sensors.
_MAX_NOISE_RATIO = 4.0
_MIN_NOISE_RATIO = 0.2


def list_channel_names(hall: HallSettings) -> list[str]:
    return [
        f"channel {index} of {chip.device}" for chip in hall.chips for index in range(chip.sensors)
    ]


def check_sensors(hall: HallSettings, backend: Backend) -> list[CheckResult]:
    results = []
    adc_voltages_v = []
    volts_per_count = 0.0
    for wiring in hall.wirings:
        check_name = f"converter {wiring.chip_index + 1}"
        try:
            adc_driver = open_adc(hall, wiring, backend.open_spi, backend.clock)
            adc_voltages_v.append(sample_voltages(adc_driver, wiring, backend))
        except DeviceError as error:
            message, remedy = _diagnose_adc_failure(hall, wiring, backend) or (str(error), "")
            results.append(CheckResult(check_name, "fail", message, remedy))
        else:
            volts_per_count = adc_driver.volts_per_count[0]
            message = f"An {hall.adc.upper()} on {wiring.device_path}."
            results.append(CheckResult(check_name, "ok", message))
    if filter_failures(results):
        return results
    supply_v = NOMINAL_SUPPLY_V
    if hall.reads_supply:
        supply_v = float(adc_voltages_v[-1][:, -1].mean())
        results.append(_check_supply(hall, supply_v, adc_voltages_v))
    if filter_failures(results):
        return results
    voltages_v = np.hstack(adc_voltages_v)[:, : hall.sensor_count]
    full_scale_mt = 1e3 * NOMINAL_SUPPLY_V / hall.sensitivity_mv_per_mt
    statistics = compute_static_statistics(voltages_v, supply_v, full_scale_mt, volts_per_count)
    return [*results, *_check_sensor_signals(hall, statistics)]


def _diagnose_adc_failure(
    hall: HallSettings, wiring: AdcWiring, backend: Backend
) -> tuple[str, str] | None:
    """Retry with a slow clock and with other ADC protocols. Return (message, remedy) or None."""
    slow_settings = replace(hall, spi_hz=_SLOW_SPI_HZ, measure_supply=False)
    device = wiring.device_path
    if not is_adc_responding(slow_settings, wiring, backend):
        for adc in _IDENTIFIABLE_ADCS:
            candidate_settings = replace(slow_settings, adc=adc)
            if adc != hall.adc and is_adc_responding(candidate_settings, wiring, backend):
                message = f"{device} responds as an {adc.upper()}, not an {hall.adc.upper()}."
                return message, f"Set hall.adc to {adc}."
    # Retry at full speed: an intermittent contact can also pass the slow attempt.
    elif not is_adc_responding(hall, wiring, backend):
        return (
            f"{device} responds at {_SLOW_SPI_HZ / 1e6:g} MHz, but not at "
            f"{hall.clock_hz / 1e6:g} MHz: the clock is too fast for the wires.",
            "Shorten the wires, run a ground beside SCLK, or lower hall.spi_hz.",
        )
    return None


def _check_supply(
    hall: HallSettings, supply_v: float, adc_voltages_v: list[FloatArray]
) -> CheckResult:
    last_chip = hall.chips[-1]
    low_v, high_v = _SUPPLY_RANGE_V
    channel_name = f"channel {last_chip.sensors} of {last_chip.device}"
    message = f"{supply_v:.2f} V on {channel_name}"
    if low_v <= supply_v <= high_v:
        return CheckResult("sensor supply", "ok", f"{message}.")
    max_v = np.hstack(adc_voltages_v)[:, :-1].mean(axis=0).max()
    # If the chip selects are swapped, the supply appears on this channel of another ADC.
    same_channel_v = [
        voltages_v[:, last_chip.sensors].mean()
        for voltages_v in adc_voltages_v[:-1]
        if voltages_v.shape[1] > last_chip.sensors
    ]
    if supply_v < _UNPOWERED_V and max_v < _UNPOWERED_V:
        cause, remedy = "the sensors have no power", "Connect their 5 V and their ground."
    elif supply_v > _UNPOWERED_V and max(same_channel_v, default=0.0) > max(low_v, supply_v):
        cause = "the supply seems to be on the other ADC"
        remedy = "Swap the two chip selects, or the order of hall.chips."
    elif max_v > 1.1 * supply_v:
        cause = "that channel is not wired to the supply"
        remedy = f"Wire the sensors' 5 V to {channel_name}, or set hall.measure_supply to false."
    else:
        cause = f"the sensors need {low_v:g} to {high_v:g} V"
        remedy = "Power them from a low-noise 5 V supply, not from the board's 3.3 V."
    return CheckResult("sensor supply", "fail", f"{message}: {cause}.", remedy)


def _classify_saturated_sensors(statistics: StaticSensorStatistics) -> dict[int, CheckStatus]:
    """Return the status of each sensor whose saturation the magnet does not explain."""
    suspect_statuses: dict[int, CheckStatus] = {}
    for indices in find_unexplained_saturation(statistics):
        # At a small gap, a magnet that spans several sensors can give so steep a field gradient.
        is_plausible = 1 < len(indices) < len(statistics.fields_mt)
        suspect_statuses |= dict.fromkeys(indices, "warn" if is_plausible else "fail")
    return suspect_statuses


def _check_sensor_signal(
    statistics: StaticSensorStatistics, index: int, channel: str, suspect_status: CheckStatus | None
) -> CheckResult:
    """`suspect_status` is set if the magnet does not explain this sensor's saturation."""
    check_name = f"sensor {index + 1}"
    noise_mt, median_noise_mt = statistics.noise_rms_mt[index], statistics.median_noise_mt
    saturation_sign = statistics.saturation_signs[index]
    level_text = f"{statistics.levels_v[index]:.2f} V"
    remedy = f"Check its 5 V, its ground and its wire to {channel}; or replace it."
    if suspect_status:
        if saturation_sign > 0:
            cause = "shorted to the supply or without ground"
        else:
            cause = "unplugged, unpowered or shorted to ground"
        message = f"The sensor reads {level_text}, as if {cause}."
        return CheckResult(check_name, suspect_status, message, remedy)
    if noise_mt > max(_MAX_NOISE_MT, _MAX_NOISE_RATIO * median_noise_mt):
        message = f"The sensor is noisy: {noise_mt:.2f} mT rms (median {median_noise_mt:.2f})."
        return CheckResult(check_name, "fail", message, remedy)
    is_noiseless = noise_mt < _MIN_NOISE_RATIO * median_noise_mt
    if statistics.dithered and is_noiseless and not saturation_sign:
        message = f"The sensor is stuck at {level_text}, with no noise."
        return CheckResult(check_name, "fail", message, remedy)
    message = f"{statistics.fields_mt[index]:+.1f} mT, noise {noise_mt:.3f} mT rms"
    return CheckResult(check_name, "ok", message + (", saturated." if saturation_sign else "."))


def _check_sensor_signals(
    hall: HallSettings, statistics: StaticSensorStatistics
) -> Iterator[CheckResult]:
    median_noise_mt = statistics.median_noise_mt
    suspect_statuses = _classify_saturated_sensors(statistics)
    for index, channel in enumerate(list_channel_names(hall)):
        yield _check_sensor_signal(statistics, index, channel, suspect_statuses.get(index))
    if median_noise_mt > _MAX_NOISE_MT:
        message = f"Every sensor is noisy: {median_noise_mt:.2f} mT rms."
        remedy = (
            "Keep the stage stationary. Route the sensor cable away from mains and motor cables, "
            "and ground its shield at one end."
        )
        yield CheckResult("noise", "warn", message, remedy)
    valid_magnitudes_mt = [
        abs(field_mt)
        for index, field_mt in enumerate(statistics.fields_mt)
        if suspect_statuses.get(index) != "fail"
    ]
    if valid_magnitudes_mt:
        saturated_count = int(np.count_nonzero(statistics.saturation_signs)) - len(suspect_statuses)
        yield _check_magnet(max(valid_magnitudes_mt), saturated_count, len(statistics.fields_mt))


def _check_magnet(peak_mt: float, saturated_count: int, sensor_count: int) -> CheckResult:
    gap_remedy = "`hallservo design` finds the best gap."
    if peak_mt < NO_MAGNET_MT:
        message = f"No magnet is detected: the strongest field is {peak_mt:.1f} mT."
        remedy = f"Mount the magnet with one pole facing the sensors. {gap_remedy}"
        return CheckResult("magnet", "fail", message, remedy)
    if peak_mt < _WEAK_FIELD_MT:
        message = f"The strongest field is only {peak_mt:.0f} mT."
        return CheckResult("magnet", "warn", message, f"Narrow the gap. {gap_remedy}")
    if saturated_count > sensor_count / 2:
        message = f"The magnet saturates {saturated_count} of {sensor_count} sensors."
        return CheckResult("magnet", "warn", message, f"Widen the gap. {gap_remedy}")
    return CheckResult("magnet", "ok", f"The strongest field is {peak_mt:.0f} mT.")
