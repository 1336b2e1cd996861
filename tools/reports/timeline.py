"""Converts the state changes, commands and errors in tick blocks to timeline events."""

from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from controller.recording.entries import TickBlock
from controller.recording.fault_codes import (
    decode_sensor_mask,
    get_cause_and_remedy,
    get_fault_name,
    get_warning_causes,
)
from drivers.canopen_stack import cia402
from drivers.canopen_stack.objects import format_key
from drivers.linux.can_port import CanLinkState

_STATUS_PATH = "outputs.signals"
_MAX_LISTED_WRITES = 3
_BURST_TIMEOUT_NS = 2_000_000_000


class TimelineEvent(NamedTuple):
    tick_index: int
    time_ns: int
    text: str
    fault_code: int = 0
    """The code of the fault that this event reports, or 0."""


def _format_identifier(name: str) -> str:
    return name.lower().replace("_", " ")


def format_enum_value(enum_type: Any, number: int) -> str:
    names = (_format_identifier(member.name) for member in enum_type if member == number)
    return next(names, str(number))


def format_power_state(statusword: int) -> str:
    return _format_identifier(cia402.decode_power_state(statusword).name)


def _make_flag_formatter(set_message: str, cleared_message: str) -> Callable[[Any, Any], list[str]]:
    return lambda _, new: [set_message if new else cleared_message]


def _make_link_formatter(device_name: str) -> Callable[[int, int], list[str]]:
    return lambda _, new: [
        f"The {device_name}'s CAN interface is {format_enum_value(CanLinkState, new)}"
    ]


def _make_power_state_formatter(device_name: str) -> Callable[[int, int], list[str]]:
    def format_change(old: int, new: int) -> list[str]:
        state = format_power_state(new)
        return [] if state == format_power_state(old) else [f"The {device_name} is in {state}"]

    return format_change


def _format_emergency(_: int, emcy_code: int) -> list[str]:
    return [f"The drive sends emergency 0x{emcy_code:04X}"] if emcy_code else []


def _format_mode_change(_: int, mode: int) -> list[str]:
    return [f"The mode is {format_enum_value(cia402.OperationMode, mode)}"]


def _format_new_warnings(old: int, new: int) -> list[str]:
    return [f"Warning: {cause}" for cause in get_warning_causes(new & ~old)]


def _format_sensor_changes(old: int, new: int) -> list[str]:
    return [
        *(f"Hall sensor {number} is excluded" for number in decode_sensor_mask(new & ~old)),
        *(f"Hall sensor {number} is readmitted" for number in decode_sensor_mask(old & ~new)),
    ]


# Each formatter receives a field's old and new value. Events of one tick are listed in this order,
# which puts causes before effects.
_CHANGE_FORMATTERS: dict[str, Callable[[Any, Any], list[str]]] = {
    "inputs.drive_link": _make_link_formatter("drive"),
    "inputs.master_link": _make_link_formatter("master"),
    "drive_boots": lambda *_: ["The drive has booted"],
    "inputs.drive.emcy_code": _format_emergency,
    "inputs.drive.online": _make_flag_formatter("The drive is online", "The drive is offline"),
    "inputs.drive.statusword": _make_power_state_formatter("drive"),
    f"{_STATUS_PATH}.failed_sensors": _format_sensor_changes,
    f"{_STATUS_PATH}.valid": _make_flag_formatter(
        "The position is valid", "The position is invalid"
    ),
    f"{_STATUS_PATH}.warnings": _format_new_warnings,
    f"{_STATUS_PATH}.statusword": _make_power_state_formatter("axis"),
    f"{_STATUS_PATH}.mode": _format_mode_change,
    f"{_STATUS_PATH}.moving": _make_flag_formatter("A move starts", "The demand is at rest"),
}


def _format_command(command: dict[str, Any]) -> str:
    if command["type"] != "write_objects":
        return f"Command: {command['type'].replace('_', ' ')}"
    values = dict(command["values"])
    if cia402.TARGET_POSITION in values:
        return f"Command: move to {values[cia402.TARGET_POSITION] / 1e3:g} mm"
    writes = [f"{format_key(key)} = {value:g}" for key, value in values.items()]
    return f"Command: write {', '.join(writes[:_MAX_LISTED_WRITES])}"


class EventExtractor:
    """Retains state between calls, so blocks must be passed in tick order."""

    def __init__(self) -> None:
        self._last_values: dict[str, Any] = {
            f"{_STATUS_PATH}.{name}": 0 for name in ("fault", "warnings")
        }
        self._next_tick: int | None = None
        self._bursts: dict[str, tuple[int, int]] = {}
        """Per category: the time of the last occurrence, and the last reported magnitude."""

    def extract_events(self, block: TickBlock) -> list[TimelineEvent]:
        events = [
            *self._detect_gap(block),
            *self._iter_error_events(block),
            *self._iter_command_events(block),
        ]
        for path, format_change in _CHANGE_FORMATTERS.items():
            if path == f"{_STATUS_PATH}.statusword":
                events += self._iter_fault_events(block)
            for index, old, new in self._iter_changes(block, path):
                events += [_create_event(block, index, text) for text in format_change(old, new)]
        return sorted(events, key=lambda event: event.tick_index)

    def _iter_changes(self, block: TickBlock, path: str) -> Iterator[tuple[int, Any, Any]]:
        values = block.get_values(path)
        previous = self._last_values.get(path, values[0])
        self._last_values[path] = values[-1]
        if values.count(previous) != len(values):
            for index, value in enumerate(values):
                if value != previous and value is not None:
                    yield index, previous, value
                previous = value

    def _detect_gap(self, block: TickBlock) -> list[TimelineEvent]:
        expected_tick, self._next_tick = self._next_tick, block.end_tick
        if expected_tick is None or expected_tick == block.first_tick:
            return []
        missing_count = block.first_tick - expected_tick
        return [_create_event(block, 0, f"Gap: {missing_count} ticks were not recorded")]

    def _iter_error_events(self, block: TickBlock) -> Iterator[TimelineEvent]:
        """Rate-limited, because these errors can occur in every tick."""
        for index, missed_count in enumerate(block.get_values("inputs.missed")):
            if missed_count and self._should_report("missed", block.times_ns[index], missed_count):
                yield _create_event(block, index, f"Consecutive missed ticks: {missed_count}")
        for index, _, error_count in self._iter_changes(block, "bus_errors"):
            if self._should_report("errors", block.times_ns[index]):
                yield _create_event(block, index, f"CAN errors: {error_count} since start-up")
        for index, _, error_message in self._iter_changes(block, f"{_STATUS_PATH}.problem"):
            if error_message and self._should_report("problem", block.times_ns[index]):
                yield _create_event(block, index, f"No position measurement: {error_message}")

    def _should_report(self, category: str, time_ns: int, magnitude: int = 1) -> bool:
        """Report the first error of a burst, and each error that doubles the reported magnitude."""
        last_ns, reported_magnitude = self._bursts.get(category, (time_ns, 0))
        is_reportable = time_ns - last_ns > _BURST_TIMEOUT_NS or magnitude >= 2 * reported_magnitude
        self._bursts[category] = time_ns, magnitude if is_reportable else reported_magnitude
        return is_reportable

    def _iter_command_events(self, block: TickBlock) -> Iterator[TimelineEvent]:
        if any(block.get_column("inputs.commands").get("lengths", ())):
            for index, commands in enumerate(block.get_values("inputs.commands")):
                for _, command in commands:
                    yield _create_event(block, index, _format_command(command))

    def _iter_fault_events(self, block: TickBlock) -> Iterator[TimelineEvent]:
        for index, _, code in self._iter_changes(block, f"{_STATUS_PATH}.fault"):
            if code:
                detail = block.get_values(f"{_STATUS_PATH}.fault_detail")[index]
                cause, _ = get_cause_and_remedy(code, detail)
                text = f"FAULT {get_fault_name(code)}: {cause.removesuffix('.')}"
                yield _create_event(block, index, text, code)
            else:
                yield _create_event(block, index, "The fault is reset")


def _create_event(block: TickBlock, index: int, text: str, fault_code: int = 0) -> TimelineEvent:
    return TimelineEvent(block.first_tick + index, block.times_ns[index], text, fault_code)
