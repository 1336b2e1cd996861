"""Reads a log of one ultrasonic sensor, a thermometer and a hygrometer."""

import re
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from models.arrays import FloatArray
from tools.tables.cells import CLOCK_PATTERN
from tools.tables.reader import Column, TableReader, open_table
from tools.tables.units import TO_SECONDS, UnitConversions, parse_unit_suffix

MAX_ROWS = 10_000_000
_TEMPERATURE = "(?:air_|ambient_)?temp(?:erature?)?(?:_air)?"
_HUMIDITY = "(?:rel(?:ative)?_)?hum(?:idity)?|rh"
_ECHO = "echo(?:_?time)?|tof|time_of_flight"
_TIME = "time(?!_?stamp)"
_TO_CELSIUS: UnitConversions = {"c": (1, 0), "f": (1 / 1.8, -32 / 1.8), "k": (1, -273.15)}
_TO_MICROSECONDS = {unit: (TO_SECONDS[unit][0] * 1e6, 0) for unit in ("us", "ms", "s", "ns")}
_MAX_UNLABELLED_TEMPERATURE_C = 55.0
# Targets from 17 mm to 17 m.
_ECHO_RANGE_US = (100.0, 100_000.0)


def read_air_log(path: Path) -> FloatArray:
    """Return rows of temperature in °C, relative humidity in % and echo time in µs."""
    table = open_table(path, _is_header, "temperature, humidity and time")
    columns = [
        table.select_column(table.find_columns(_TEMPERATURE, _TO_CELSIUS, "c"), "temperature"),
        table.select_column(table.find_columns(_HUMIDITY, {"pct": (1, 0)}, "pct"), "humidity"),
        _find_echo_column(table),
    ]
    rows = table.read_all(columns, MAX_ROWS, "A few thousand are enough.").values
    usable_rows = rows[np.isfinite(rows).all(axis=1) & (rows[:, 2] > 0)]
    if len(usable_rows):
        _check_units(table, columns, np.median(usable_rows, axis=0))
    return rows


def _is_header(names: list[str]) -> bool:
    patterns = (_TEMPERATURE, _HUMIDITY, f"{_ECHO}|{_TIME}")
    return all(any(re.match(pattern, name) for name in names) for pattern in patterns)


def _find_echo_column(table: TableReader) -> Column:
    columns = table.find_columns(_ECHO, _TO_MICROSECONDS, "us") or [
        column
        for column in table.find_columns(_TIME, _TO_MICROSECONDS, "us")
        if not any(CLOCK_PATTERN.search(row[column.index]) for row in table.layout.sample_rows)
    ]
    return table.select_column(columns, "echo_time_us")


def _check_units(table: TableReader, columns: list[Column], medians: FloatArray) -> None:
    """Reject values that suggest another unit or quantity than their heading does."""
    temperature, humidity, echo = columns
    temperature_c, humidity_pct, echo_us = medians
    if temperature_c > _MAX_UNLABELLED_TEMPERATURE_C and not parse_unit_suffix(temperature.name):
        cause = f"{temperature.name} is about {temperature_c:.0f}. End its heading with °C, °F or K"
    elif 0 < humidity_pct <= 1 and not parse_unit_suffix(humidity.name):
        cause = (
            f"{humidity.name} is about {humidity_pct:.2f}. Give it in %, and say so in its heading"
        )
    elif not _ECHO_RANGE_US[0] <= echo_us <= _ECHO_RANGE_US[1]:
        cause = (
            f"{echo.name} is about {echo_us:,.6g} µs, which is no echo time. Name the column of "
            "echo times echo_time_us or echo_time_ms"
        )
    else:
        return
    raise HallservoError(f"{table.header_location}: {cause}.")
