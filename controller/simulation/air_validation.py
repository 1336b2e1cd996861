"""Compares the simulator's speed-of-sound model with real echo times from a fixed target."""

from dataclasses import dataclass

import numpy as np

from controller.errors import HallservoError
from models.arrays import FloatArray
from models.plant.air import compute_sound_speed_m_s

_SEA_LEVEL_PRESSURE_KPA = 101.325
# An echo time that differs from the median by this fraction is from another reflector.
_OUTLIER_FRACTION = 0.1
_CARRIER_PERIOD_US = 25.0
_MAX_SEARCH_ROWS = 5000
_MIN_ROWS = 10
_MIN_SPAN_K = 1.0


@dataclass(frozen=True, slots=True)
class AirComparison:
    """The arrays have one value for each usable row."""

    temperature_c: FloatArray
    measured_echo_us: FloatArray
    modelled_echo_us: FloatArray
    metrics: dict[str, float]


def compare_air_model(rows: FloatArray, source: str) -> AirComparison:
    """`rows` holds temperature in °C, relative humidity in % and echo time in µs.

    `source` names the log in error messages.
    """
    usable_rows = _select_usable_rows(rows, source)
    temperature_c, humidity_pct, echo_us = usable_rows.T
    vapour_fraction = _compute_vapour_fraction(temperature_c, humidity_pct)
    speed_m_s = compute_sound_speed_m_s(temperature_c, vapour_fraction)
    distance_mm = echo_us * speed_m_s / 2000
    modelled_us = 2000 * distance_mm.mean() / speed_m_s
    (slope, _), covariance = np.polyfit(temperature_c, np.log(echo_us), 1, cov=True)
    cycle_slope_us_per_k = _fit_slope_modulo_cycles(temperature_c, echo_us)
    metrics = {
        "rows_used": len(usable_rows),
        "rows_left_out": len(rows) - len(usable_rows),
        "distance_mm": float(distance_mm.mean()),
        "model_pct_per_k": 100 * float(np.polyfit(temperature_c, np.log(modelled_us), 1)[0]),
        "measured_pct_per_k": 100 * float(slope),
        "standard_error_pct_per_k": 100 * float(np.sqrt(covariance[0, 0])),
        "within_cycles_pct_per_k": 100 * cycle_slope_us_per_k / float(echo_us.mean()),
        "raw_spread_pct": 100 * float(echo_us.std() / echo_us.mean()),
        "compensated_spread_pct": 100 * float(distance_mm.std() / distance_mm.mean()),
    }
    return AirComparison(temperature_c, echo_us, modelled_us, metrics)


def _select_usable_rows(rows: FloatArray, source: str) -> FloatArray:
    rows = rows[(abs(rows[:, 0]) < 100) & (abs(rows[:, 1] - 50) <= 50) & (rows[:, 2] > 0)]
    if len(rows):
        rows = rows[abs(rows[:, 2] / np.median(rows[:, 2]) - 1) < _OUTLIER_FRACTION]
    if len(rows) < _MIN_ROWS or np.ptp(rows[:, 0]) < _MIN_SPAN_K:
        raise HallservoError(
            f"{source} has {len(rows)} usable rows. Log at least {_MIN_ROWS} echoes of a fixed "
            f"target, in °C, % and µs, while the temperature changes by {_MIN_SPAN_K:g} K or more."
        )
    return rows


def _compute_vapour_fraction(temperature_c: FloatArray, humidity_pct: FloatArray) -> FloatArray:
    """Return the mole fraction of water vapour at sea level, by the Magnus formula."""
    saturation_kpa = 0.61094 * np.exp(17.625 * temperature_c / (temperature_c + 243.04))
    return humidity_pct / 100 * saturation_kpa / _SEA_LEVEL_PRESSURE_KPA


def _fit_slope_modulo_cycles(temperature_c: FloatArray, echo_us: FloatArray) -> float:
    """Return the best slope in µs/K, allowing each echo to be late by whole carrier periods."""
    sample = slice(None, None, 1 + len(echo_us) // _MAX_SEARCH_ROWS)
    slopes = np.linspace(-0.01, 0.01, 401) * echo_us.mean()
    phases = (echo_us[sample] - slopes[:, None] * temperature_c[sample]) / _CARRIER_PERIOD_US
    return float(slopes[abs(np.exp(2j * np.pi * phases).sum(axis=1)).argmax()])
