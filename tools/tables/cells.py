"""Parses the numbers and timestamps in a table's cells."""

import math
import re
import warnings
from collections.abc import Iterable

import numpy as np

from models.arrays import FloatArray
from tools.tables.units import parse_unit

# A spreadsheet error value, such as #DIV/0! or #N/A, is a cell and not a comment.
COMMENT_PATTERN = re.compile(r"\s*(#(?![A-Z/0]+[!?]|N/A\b|NV\b|##+(?:[,;\t]|$))|//)")
NUMBER_PATTERN = re.compile(
    r"[+\-−–]?(\d[\d., '\u00a0\u202f\u2019]*|[.,]\d+)(e[+\-−]?\d+)?|nan", re.IGNORECASE
)
CLOCK_PATTERN = re.compile(r"(?:(\d\d?):)?(\d\d?):(\d\d(?:[.,]\d+)?)\s*([ap]m)?", re.IGNORECASE)
# In 1,234 and 1.234, the mark is either a decimal mark or a thousands separator.
AMBIGUOUS_NUMBER_PATTERN = re.compile(r"[+\-−–]?[1-9]\d{0,2}([.,])\d{3}")
_MISSING_VALUE_TOKENS = {"", "na", "n/a", "#n/a", "#nv", "null", "none", "-", "--", "–", "—"}
_GROUPED_NUMBER_PATTERNS = {
    ".": re.compile(r"[+-]?[1-9]\d{0,2}(,\d{3})+(\.\d*)?"),
    ",": re.compile(r"[+-]?[1-9]\d{0,2}(\.\d{3})+(,\d*)?"),
}
_GROUP_SPACE_PATTERN = re.compile(r"(?<=\d)[ \u00a0\u2009\u202f'\u2019](?=\d{3}(\D|$))")
_UNIT_SUFFIX_PATTERN = re.compile(r"(.*\d)\s*([^\d\s.,]+)")


def is_number(text: str) -> bool:
    """Return whether `text` is a number, which a known unit may follow."""
    if match := _UNIT_SUFFIX_PATTERN.fullmatch(text):
        text = match[1] if parse_unit(match[2]) else text
    return bool(NUMBER_PATTERN.fullmatch(text))


def remove_unit(text: str, unit: str | None) -> str:
    """Return `text` without surrounding spaces, and without `unit` if that follows its number."""
    text = text.strip()
    match = _UNIT_SUFFIX_PATTERN.fullmatch(text) if unit and not text[-1:].isdigit() else None
    return match[1] if match and parse_unit(match[2]) == unit else text


def infer_decimal_mark(texts: Iterable[str]) -> str | None:
    """Return the decimal mark of the first number that shows it unambiguously, or None."""
    for text in texts:
        index = max(text.rfind("."), text.rfind(","))
        if index < 0 or not NUMBER_PATTERN.fullmatch(text):
            continue
        if text.count(text[index]) == 1 and not AMBIGUOUS_NUMBER_PATTERN.fullmatch(text):
            return text[index]
    return None


def parse_number(text: str, decimal_mark: str) -> float:
    """Return NaN for a missing value. The message of a ValueError has the cause and remedy."""
    if text.lower() in _MISSING_VALUE_TOKENS:
        return math.nan
    text = text.replace("−", "-").replace("–", "-").replace("\N{FULLWIDTH FULL STOP}", ".")
    text = _GROUP_SPACE_PATTERN.sub("", text)
    group_separator = "." if decimal_mark == "," else ","
    if group_separator in text:
        if not _GROUPED_NUMBER_PATTERNS[decimal_mark].fullmatch(text):
            raise ValueError(f"not a number with the decimal mark {decimal_mark!r}. Correct it")
        text = text.replace(group_separator, "")
    try:
        # float() would accept 1_000.
        return float(text.replace(",", ".").replace("_", "?"))
    except ValueError:
        raise ValueError("which is not a number. Correct or remove the row") from None


def parse_time_of_day_s(text: str) -> float:
    """Return the seconds since midnight. The date is ignored, so its field order is irrelevant."""
    if not text.strip():
        return math.nan
    if not (match := CLOCK_PATTERN.search(text)):
        raise ValueError("which is not a timestamp. Correct or remove the row")
    hours = int(match[1] or 0)
    if match[4]:
        hours = hours % 12 + 12 * (match[4].lower() == "pm")
    return hours * 3600 + int(match[2]) * 60 + float(match[3].replace(",", "."))


def parse_times_of_day_s(texts: list[str]) -> FloatArray:
    """Return `parse_time_of_day_s` of each text, which is much faster for ISO 8601."""
    local_texts = [text.rstrip("Z") for text in texts] if texts[0].endswith("Z") else texts
    try:
        # numpy warns of an offset from UTC, which it would apply.
        with warnings.catch_warnings(action="error"):
            # From a list, because astype() of a bytes array crashes numpy 2.4 on invalid text.
            times = np.array(local_texts, "datetime64[us]")
        return np.asarray((times - times.astype("datetime64[D]")) / np.timedelta64(1, "s"))
    except (ValueError, Warning):
        return np.array([parse_time_of_day_s(text) for text in texts])
