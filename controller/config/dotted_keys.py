"""Reads and replaces nested settings by dotted key, such as `loop.rate_hz`."""

from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar

_Section = TypeVar("_Section")


def apply_overrides(settings: _Section, overrides: dict[str, Any]) -> _Section:
    """Return a copy of `settings` with the values in `overrides`, which are not validated."""
    field_values = {key: value for key, value in overrides.items() if "." not in key}
    for name in {key.partition(".")[0] for key in overrides if "." in key}:
        nested_overrides = {
            key.partition(".")[2]: value
            for key, value in overrides.items()
            if key.startswith(f"{name}.")
        }
        section = field_values.get(name, getattr(settings, name))
        field_values[name] = apply_overrides(section, nested_overrides)
    return replace(settings, **field_values)  # type: ignore[type-var]


def flatten_settings(section: Any, prefix: str = "") -> dict[str, Any]:
    """Return every value in `section` and its subsections, by dotted key."""
    values: dict[str, Any] = {}
    for field in fields(section):
        value, key = getattr(section, field.name), prefix + field.name
        values |= flatten_settings(value, f"{key}.") if is_dataclass(value) else {key: value}
    return values
