"""Column names, and the units that headings and units rows give them."""

import re
import unicodedata
from collections.abc import Mapping
from functools import lru_cache

UnitConversions = Mapping[str, tuple[float, float]]
"""For each unit, the scale and the offset that convert it to the unit that is returned."""

TO_MILLIMETRES: UnitConversions = {
    "mm": (1, 0),
    "um": (1e-3, 0),
    "nm": (1e-6, 0),
    "cm": (10, 0),
    "m": (1e3, 0),
    "inch": (25.4, 0),
}
TO_SECONDS: UnitConversions = {
    "s": (1, 0),
    "ms": (1e-3, 0),
    "us": (1e-6, 0),
    "ns": (1e-9, 0),
    "min": (60, 0),
}

_METRE, _SECOND = "met(er|re)s?", "sec(ond)?s?"
_SPELLINGS_BY_UNIT = {
    "m": _METRE,
    "cm": f"centi{_METRE}",
    "mm": f"milli{_METRE}",
    "um": f"micro{_METRE}|microns?",
    "nm": f"nano{_METRE}",
    "inch": "in|inches",
    "min": "minutes?",
    "s": _SECOND,
    "ms": f"m(illi)?{_SECOND}|millis",
    "us": f"(u|micro){_SECOND}|micros",
    "ns": f"n(ano)?{_SECOND}",
    "c": "(deg(rees?)?_?|o)?(c|celsius)",
    "f": "(deg(rees?)?_?|o)?(f|fahrenheit)",
    "k": "kelvin",
    "pct": "percent|rh|pct_?rh|rh_pct",
    "t": "tesla",
    "mt": "millitesla",
    "ut": "microtesla",
    "g": "gauss",
    "v": "volts?",
    "mv": "millivolts?",
    "counts": "count|lsb",
    "mg": "milli_?g",
    "m_s2": "m_?s_?2",
    "mm_s": "mm_sec",
}


def normalise_column_name(text: str) -> str:
    """Convert a heading to a column name: `Hall 1 (mT)` becomes `hall1_mt`."""
    text = unicodedata.normalize("NFKC", text).lower().replace("μ", "u").replace("%", " pct ")
    # The placeholder of a lost character is kept, so that a damaged `µm` is not read as `m`.
    tokens = re.findall(r"(?:[^\W_]|[?\ufffd])+", text)
    return re.sub(r"(?<=[a-z])_(?=\d)", "", "_".join(tokens))


@lru_cache(maxsize=256)
def parse_unit(text: str) -> str | None:
    """Return the symbol of the unit that `text` spells, such as `us` for `[µsec]`, or None."""
    name = normalise_column_name(text).removeprefix("in_")
    for unit, spellings in _SPELLINGS_BY_UNIT.items():
        if name == unit or re.fullmatch(spellings, name):
            return unit
    return None


def parse_unit_suffix(name: str) -> str | None:
    """Return the unit at the end of a column name, or None."""
    suffixes = (name[match.end() :] for match in re.finditer("_", name))
    return next(filter(None, map(parse_unit, suffixes)), None)
