"""Parses YAML into plain values, and records the file and line of each key.

PyYAML resolves scalars by YAML 1.1, in which `yes` is true, `1:30` is 90, `010` is 8 and `1e3` is
a string. Here only decimal and hex literals are numbers, and validation rejects others."""

import math
import re
from collections.abc import Iterator
from typing import Any

import yaml

from controller.errors import HallservoError

MAX_DEPTH = 16
KeyPath = tuple[str | int, ...]

_NUMBER_PATTERN = re.compile(r"[+-]?((0|[1-9]\d*(_\d{3})*)(\.\d*)?|\.\d+)([eE][+-]?\d+)?", re.ASCII)
_HEX_PATTERN = re.compile(r"0[xX][0-9a-fA-F]{1,16}")
_KEYWORD_VALUES = {"true": True, "false": False, "null": None, "~": None, "": None}


def parse_scalar(text: str) -> Any:
    if _HEX_PATTERN.fullmatch(text):
        return int(text, 16)
    if _NUMBER_PATTERN.fullmatch(text) and math.isfinite(number := float(text)):
        return int(number) if number.is_integer() and abs(number) < 2**53 else number
    return _KEYWORD_VALUES.get(text.lower(), text)


def format_key_path(keys: KeyPath) -> str:
    return "".join(f"[{k}]" if isinstance(k, int) else f".{k}" for k in keys).removeprefix(".")


def replace_no_break_spaces(text: str) -> str:
    """Text pasted from a web page may be indented with them. Character offsets are preserved."""
    return text.replace("\u00a0", " ")


class YamlDocument:
    def __init__(self, text: str, source_name: str) -> None:
        self.locations: dict[KeyPath, str] = {}
        self._source_name = source_name
        self.values: dict[str, Any] = {}
        try:
            self._parse_events(yaml.parse(replace_no_break_spaces(text), yaml.SafeLoader))
        except yaml.MarkedYAMLError as error:
            line_number = error.problem_mark.line + 1 if error.problem_mark else 1
            raise HallservoError(
                f"{source_name}:{line_number}: {error.problem}. Write `key: value`, "
                "indent with spaces and never with tabs, and close every bracket and quote."
            ) from None
        except yaml.YAMLError:
            raise HallservoError(f"{source_name} is not plain text. Save it as UTF-8.") from None

    def _parse_events(self, events: Iterator[Any]) -> None:
        self._events = events
        start_events = (event for event in events if isinstance(event, yaml.DocumentStartEvent))
        for start_event in start_events:
            values = self._parse_value(next(events), ())
            if values is not None and (self.values or not isinstance(values, dict)):
                message = "expected one set of `key: value` lines. See `hallservo init`"
                raise self._build_error(start_event, message)
            self.values = values or self.values

    def _build_error(self, event: Any, message: str) -> HallservoError:
        return HallservoError(f"{self._format_location(event)}: {message}.")

    def _format_location(self, event: Any) -> str:
        return f"{self._source_name}:{event.start_mark.line + 1}"

    def _parse_value(self, event: Any, keys: KeyPath) -> Any:
        if len(keys) > MAX_DEPTH:
            raise self._build_error(event, f"nested more than {MAX_DEPTH} deep. Check the brackets")
        if isinstance(event, yaml.AliasEvent) or event.tag:
            message = f"{format_key_path(keys)} uses a YAML alias or tag. Write the value itself"
            raise self._build_error(event, message)
        if isinstance(event, yaml.ScalarEvent):
            return event.value if event.style else parse_scalar(event.value)
        if isinstance(event, yaml.MappingStartEvent):
            return self._parse_mapping(keys)
        items: list[Any] = []
        while not isinstance(item := next(self._events), yaml.SequenceEndEvent):
            self.locations[*keys, len(items)] = self._format_location(item)
            items.append(self._parse_value(item, (*keys, len(items))))
        return items

    def _parse_mapping(self, keys: KeyPath) -> dict[str, Any]:
        values: dict[str, Any] = {}
        while not isinstance(event := next(self._events), yaml.MappingEndEvent):
            if not isinstance(event, yaml.ScalarEvent):
                raise self._build_error(event, "a key must be a scalar. Remove the brackets")
            path = (*keys, event.value)
            if event.value in values:
                message = f"{format_key_path(path)} is a duplicate of {self.locations[path]}"
                raise self._build_error(event, f"{message}. Remove one of them")
            self.locations[path] = self._format_location(event)
            values[event.value] = self._parse_value(next(self._events), path)
        return values
