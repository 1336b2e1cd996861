"""Finds the sample rate that a logger states above its table."""

import re

from controller.errors import HallservoError
from tools.tables.cells import infer_decimal_mark, parse_number
from tools.tables.layout import split_line
from tools.tables.reader import TableReader
from tools.tables.units import TO_SECONDS, normalise_column_name, parse_unit

# A bare `rate` or `fs` can be a baud rate or a full scale, so it requires a frequency unit.
_STATEMENT_PATTERN = re.compile(
    r"(?:(?P<period>sampl\w*[ _]?(?:interval|period)|\bdt\b)"
    r"|sampl\w*[ _]?(?:rate|freq[a-z]*)|(?:acquisition|scan|output[ _]data)[ _]rate|abtastrate"
    r"|sampled at|\bodr|(?P<ambiguous>(?<![\w-])(?<!\w )(?:data[ _])?rate|\bfs))(?![a-z])"
    r"(?P<label>\D{0,16}?)"
    r"(?P<number>\d+(?:[.,]\d+|[ '\u00a0\u202f\u2019]\d{3}(?!\d))*(?:e[+-]?\d+)?)"
    r"(?=(?P<delimiter>[\s,;\"]*)(?P<unit>[^\W\d_]*)(?P<rest>.*))",
    re.IGNORECASE,
)
_RATE_UNIT_PATTERN = re.compile(r"(?P<prefix>[km]?)(hz|sps|sa?|samples|hertz)|(?P<bare>k)")
_RATE_SCALES = {"": 1.0, "k": 1e3, "m": 1e6}
# Distinguishes MS/s from ms, and s^-1 from s.
_PER_SECOND_PATTERN = re.compile(r"(/|\bper)\s*s(ec(ond)?)?\b|s\^?[-\u207b][1\u00b9]", re.I)
_BIT_RATE_PATTERN = re.compile(r"[km]?(baud|bd|bps|bits?|b)")


def parse_header_rate_hz(table: TableReader, channel_index: int) -> float | None:
    """Return the rate that the lines above the data state for the column `channel_index`."""
    rates_hz: dict[int, float] = {}
    for line_number, line in enumerate(table.layout.preamble, 1):
        cells = split_line(line, table.layout.separator)
        try:
            if cells[:1] == ["Delta_X"] and channel_index < len(cells):
                # LabVIEW stores each channel's sample period, and 1 if it is unknown.
                period_s = parse_number(cells[channel_index].replace(",", "."), ".")
                if 0 < period_s < 1:
                    return 1 / period_s
            elif rate_hz := _parse_statement(line, table.layout.separator):
                rates_hz[line_number] = rate_hz
        except ValueError:
            continue  # The line states no rate: it has a date or a version after the keyword.
    if rates_hz and max(rates_hz.values()) > 1.01 * min(rates_hz.values()):
        statements = " and ".join(f"{hz:g} Hz in line {line}" for line, hz in rates_hz.items())
        raise HallservoError(
            f"{table.path}: the sample rate is given as {statements}. Give --rate-hz."
        )
    return next(iter(rates_hz.values()), None)


def _parse_statement(line: str, separator: str) -> float | None:
    rates_hz = (_parse_match(match, separator) for match in _STATEMENT_PATTERN.finditer(line))
    return next(filter(None, rates_hz), None)


def _has_unit(match: re.Match[str]) -> bool:
    """A word in the next cell, or one with a value of its own, is another setting's name."""
    is_next_setting = match["delimiter"].strip() or re.match(r"[\w ]*[:=]", match["rest"])
    has_label_unit = re.search(r"[(\[]\w+[)\]]", match["label"])
    return bool(has_label_unit or (match["unit"] and not is_next_setting))


def _parse_match(match: re.Match[str], separator: str) -> float | None:
    words = normalise_column_name(f"{match['unit']} {match['label']}").split("_")
    text = match["number"]
    if separator == "," and not re.fullmatch(r"\d{1,3}(,\d{3})+(\.\d+)?|\d+,\d\d?", text):
        text = text.partition(",")[0]
    last_mark = "," if text.rfind(",") > text.rfind(".") else "."
    time_unit = next((unit for unit in map(parse_unit, words) if unit in TO_SECONDS), None)
    is_per_second = bool(
        _PER_SECOND_PATTERN.search(match["label"])
        or _PER_SECOND_PATTERN.search(match["unit"] + re.split("[,;:=]", match["rest"])[0])
    )
    if match["period"] or (time_unit and not is_per_second):
        if match["ambiguous"] or (not time_unit and _has_unit(match)):
            return None
        period_s = parse_number(text, last_mark) * TO_SECONDS[time_unit or "s"][0]
        return 1 / period_s if period_s else None
    if any(map(_BIT_RATE_PATTERN.fullmatch, words)):
        return None
    rate_unit = next(filter(None, map(_RATE_UNIT_PATTERN.fullmatch, words)), None)
    if not rate_unit and (match["ambiguous"] or (_has_unit(match) and not is_per_second)):
        return None
    scale = _RATE_SCALES[rate_unit["prefix"] or rate_unit["bare"] or ""] if rate_unit else 1.0
    # A rate of 8 Hz is implausible, so the mark in 8.000 Hz is a thousands separator.
    if scale == 1 and not infer_decimal_mark([text]) and re.match(r"\d\d?[.,]|1\d\d[.,]", text):
        last_mark = "." if last_mark == "," else ","
    return parse_number(text, last_mark) * scale
