"""Validates parsed values against the settings schema, and formats the errors for the user."""

import difflib
import json
from dataclasses import dataclass, fields, is_dataclass
from functools import cache
from typing import Any, get_args, get_type_hints

from pydantic import ConfigDict, TypeAdapter, ValidationError, with_config
from pydantic_core import ErrorDetails

from controller.config.settings import Settings
from controller.config.yaml_parser import KeyPath, format_key_path

_NUMBER_FORMAT_HINT = (
    "Write a plain number such as 1000, 0.5 or 1e-3: no quotes, unit, comma or leading zero"
)
_HINTS_BY_ERROR_TYPE = {
    "float_type": f"which is not a finite number. {_NUMBER_FORMAT_HINT}",
    "int_type": "which is not an integer. Write plain digits: no quotes, unit or leading zero",
    "bool_type": "which is not a boolean. Write true or false",
    "string_type": "which is not a string. Put it in quotes",
    "path_type": "which is not a path. Put it in quotes",
    "dataclass_type": "but it is a section. Put its keys on the lines below it, indented",
    "tuple_type": "but it is a list. Put each item on a line below it, after `- `",
}


@with_config(ConfigDict(extra="forbid", strict=True, allow_inf_nan=False))
@dataclass(frozen=True, slots=True)
class _StrictSettings(Settings):
    pass


class SettingsValidationError(Exception):
    def __init__(self, errors: list[tuple[KeyPath, str]]) -> None:
        self.errors = errors


@cache
def _get_type_adapter() -> TypeAdapter[_StrictSettings]:
    return TypeAdapter(_StrictSettings)


def _find_section_type(type_hint: Any) -> type | None:
    if isinstance(type_hint, type) and is_dataclass(type_hint):
        return type_hint
    return next(filter(None, map(_find_section_type, get_args(type_hint))), None)


def _get_section_fields(keys: KeyPath) -> dict[str, Any]:
    """Return the name and type of each field of the section at `keys`."""
    section: type | None = Settings
    for name in keys:
        if section and isinstance(name, str):
            section = _find_section_type(get_type_hints(section).get(name))
    return get_type_hints(section) if section else {}


def _list_key_paths(keys: KeyPath = ()) -> list[KeyPath]:
    return [
        key_path
        for name in _get_section_fields(keys)
        for key_path in [(*keys, name), *_list_key_paths((*keys, name))]
    ]


def _remove_empty_sections(values: dict[str, Any], keys: KeyPath = ()) -> dict[str, Any]:
    """Remove null sections, which result from commenting out all of a section's keys."""
    section_fields = _get_section_fields(keys)
    return {
        name: _remove_empty_sections(value, (*keys, name)) if isinstance(value, dict) else value
        for name, value in values.items()
        if value is not None or not is_dataclass(section_fields.get(name))
    }


def _describe_unknown_key(keys: KeyPath) -> str:
    name, valid_names = str(keys[-1]).lower(), list(_get_section_fields(keys[:-1]))
    close_names = difflib.get_close_matches(name, valid_names, 1)
    other_section_matches = [
        format_key_path(key_path)
        for key_path in _list_key_paths()
        if name in (key_path[-1], format_key_path(key_path))
    ]
    if other_section_matches and not (name in valid_names or "." in name):
        return f"is an unknown key. Did you mean {other_section_matches[0]}? Check its indentation."
    if close_names and "." not in name:
        return f"is an unknown key. Did you mean {format_key_path((*keys[:-1], close_names[0]))}?"
    return f"is an unknown key. Use one of: {', '.join(valid_names)}."


def _describe_validation_error(error: ErrorDetails) -> tuple[KeyPath, str]:
    keys, error_type = error["loc"], error["type"]
    if error_type == "value_error":
        # By convention, a section's own validator starts its message with the invalid key.
        name, _, remainder = str(error["ctx"]["error"]).partition(" ")
        if name in _get_section_fields(keys):
            return (*keys, name), remainder
        return keys, f"is invalid: {name} {remainder}"
    if error_type in ("unexpected_keyword_argument", "extra_forbidden"):
        return keys, _describe_unknown_key(keys)
    if error_type == "missing":
        return keys, "is missing. Add it."
    value = "empty"
    if error["input"] is not None:
        value = json.dumps(error["input"], ensure_ascii=False)[:60]
    if keys == ("version",) and error_type == "less_than_equal":
        return keys, f"is {value}, but this hallservo reads version 1. Upgrade hallservo."
    constraint = error["msg"].replace("Input should", "it must").replace("Tuple should", "it must")
    hint = _HINTS_BY_ERROR_TYPE.get(error_type, f"but {constraint}. Correct it")
    return keys, f"is {value}, {hint}."


def validate_settings(values: dict[str, Any]) -> Settings:
    try:
        # In JSON mode, the only strict conversions are list to tuple and mapping to section.
        validated = _get_type_adapter().validate_json(json.dumps(_remove_empty_sections(values)))
    except ValidationError as error:
        raise SettingsValidationError(
            [_describe_validation_error(details) for details in error.errors()]
        ) from None
    return Settings(**{item.name: getattr(validated, item.name) for item in fields(Settings)})
