"""Selects a fault in a recording, and reports its cause, evidence, remedy and timeline."""

from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any

import numpy as np

from controller.core.faults import decode_warnings
from controller.errors import HallservoError
from controller.recording.entries import RecordedSnapshot, TickBlock
from controller.recording.fault_codes import get_cause_and_remedy, get_fault_code, get_fault_name
from controller.recording.header import REASON_LOOP_DIED
from controller.recording.reader import RecordingReader
from controller.recording.traces import extract_traces
from tools.reports.fault_evidence import FaultWindow, collect_evidence
from tools.reports.timeline import EventExtractor, TimelineEvent

_BLOCKS_BEFORE, _BLOCKS_AFTER = 50, 10
_EVENTS_BEFORE, _EVENTS_AFTER = 20, 10
_MAX_FAULTS = 100
_LOOP_DIED_CAUSE = (
    "The loop process exited without stopping the axis, so only the drive watchdog could stop it."
)
_LOOP_DIED_REMEDY = "Check the log for its error, and for the kernel's out-of-memory killer."


@dataclass(frozen=True)
class FaultExplanation:
    results: dict[str, Any]
    window: FaultWindow


class _FaultContext:
    """Buffers the blocks and events before and after `fault_event` during one pass of the file."""

    def __init__(self) -> None:
        self.fault_event: TimelineEvent | None = None
        self.blocks: deque[TickBlock] = deque(maxlen=_BLOCKS_BEFORE)
        self.events: deque[TimelineEvent] = deque(maxlen=_EVENTS_BEFORE)
        self.blocks_after: list[TickBlock] = []
        self.events_after: list[TimelineEvent] = []
        self.snapshot: RecordedSnapshot | None = None

    def add_item(self, item: TickBlock | RecordedSnapshot | TimelineEvent) -> None:
        if self.fault_event is None:
            if isinstance(item, RecordedSnapshot):
                self.snapshot = item
            elif isinstance(item, TickBlock):
                self.blocks.append(item)
            else:
                self.events.append(item)
        elif isinstance(item, TickBlock) and len(self.blocks_after) < _BLOCKS_AFTER:
            self.blocks_after.append(item)
        elif isinstance(item, TimelineEvent) and len(self.events_after) < _EVENTS_AFTER:
            self.events_after.append(item)


def _scan_recording(
    recording: RecordingReader, fault_number: int | None, on_progress: Callable[[float], None]
) -> tuple[_FaultContext, list[TimelineEvent], int]:
    """Return the selected fault's context, all fault events, and the tick count.

    The selected fault is the 1-based `fault_number`. By default it is the fault that triggered the
    recording, or the first fault if the recording had another trigger.
    """
    header = recording.header
    context = _FaultContext()
    event_extractor = EventExtractor()
    faults: list[TimelineEvent] = []
    tick_count = fault_count = 0
    saved_for_fault = header.reason.isupper() and header.tick is not None
    trigger_tick = header.tick or 0
    for item in recording.iter_items(on_progress):
        context.add_item(item)
        if isinstance(item, RecordedSnapshot):
            continue
        tick_count += item.tick_count
        for event in event_extractor.extract_events(item):
            context.add_item(event)
            if not event.fault_code:
                continue
            fault_count += 1
            if fault_count <= _MAX_FAULTS:
                faults.append(event)
            if fault_number is None and saved_for_fault:
                is_selected = header.reason != REASON_LOOP_DIED and event.tick_index >= trigger_tick
            else:
                is_selected = fault_count == (fault_number or 1)
            if is_selected and not context.fault_event:
                context.fault_event = event
    if not tick_count:
        raise recording.build_no_ticks_error()
    if fault_number and not context.fault_event:
        raise HallservoError(
            f"--fault is {fault_number}, but the fault count of {recording.path} is {fault_count}. "
            "Omit --fault, or use a lower number."
        )
    return context, faults, tick_count


def _build_fault_window(
    recording: RecordingReader, context: _FaultContext, origin_ns: int
) -> FaultWindow:
    header, blocks = recording.header, [*context.blocks, *context.blocks_after]
    traces_per_block = [extract_traces(block, header.sensor_count) for block in blocks]
    traces = {
        name: np.concatenate([block_traces[name] for block_traces in traces_per_block])
        for name in traces_per_block[0]
    }
    offsets_ns = [time_ns - origin_ns for block in blocks for time_ns in block.times_ns]
    # The limits can change at run time, so a snapshot takes precedence over the header.
    axis_state = context.snapshot and context.snapshot.decode_component("axis0.axis")
    parameters = (axis_state or header.decoded_axis_config).get("parameters", {})
    return FaultWindow(
        time_s=np.array(offsets_ns) * 1e-9,
        traces=traces,
        sensor_count=header.sensor_count,
        rate_hz=header.rate_hz,
        simulated=header.simulated,
        limits=parameters.get("limits", {}),
    )


def _find_fault_detail(context: _FaultContext, fault_event: TimelineEvent) -> str:
    """Return the fault's last detail, since a collision's direction is added some ticks later."""
    detail = ""
    for block in (context.blocks[-1], *context.blocks_after):
        codes = block.get_values("outputs.signals.fault")
        details = block.get_values("outputs.signals.fault_detail")
        for index in range(max(fault_event.tick_index - block.first_tick, 0), block.tick_count):
            if codes[index] != fault_event.fault_code:
                return detail
            detail = details[index]
    return detail


def _diagnose_fault(
    recording: RecordingReader, context: _FaultContext, window: FaultWindow
) -> dict[str, Any]:
    name = recording.header.reason  # Upper case if a fault triggered the recording.
    if event := context.fault_event:
        name = get_fault_name(event.fault_code)
        cause, remedy = get_cause_and_remedy(event.fault_code, _find_fault_detail(context, event))
        evidence = collect_evidence(name, window)
        evidence = evidence or ["The fault was latched before the recording begins."]
    elif name == REASON_LOOP_DIED:
        cause, remedy = _LOOP_DIED_CAUSE, _LOOP_DIED_REMEDY
        evidence = collect_evidence(name, window)
    elif name.isupper():
        cause, remedy = get_cause_and_remedy(get_fault_code(name), "")
        evidence = ["The file's header names this fault, but its tick is missing from the file."]
    else:
        return {"fault": None, "cause": "No fault was latched.", "evidence": [], "remedy": None}
    return {"fault": name, "cause": cause, "evidence": evidence, "remedy": remedy}


def explain_recording(
    recording: RecordingReader,
    fault_number: int | None = None,
    on_progress: Callable[[float], None] = lambda _: None,
) -> FaultExplanation:
    """Times are relative to the fault, or to the last tick if there is no fault."""
    header = recording.header
    with recording.translate_errors():
        context, faults, tick_count = _scan_recording(recording, fault_number, on_progress)
        fault_event = context.fault_event
        origin_ns = fault_event.time_ns if fault_event else context.blocks[-1].times_ns[-1]
        window = _build_fault_window(recording, context, origin_ns)

        def serialize_event(event: TimelineEvent) -> dict[str, Any]:
            return {
                "time_s": (event.time_ns - origin_ns) / 1e9,
                "tick": event.tick_index,
                "text": event.text,
            }

        timestamp = datetime.fromtimestamp((origin_ns + header.epoch_ns) / 1e9, UTC)
        onset_recorded = window.time_s[0] < 0 and (fault_event or header.reason == REASON_LOOP_DIED)
        active_warnings = decode_warnings(int(np.nan_to_num(window.get_last_value("warnings"))))
        timeline = [*context.events, *context.events_after]
        results = {
            **_diagnose_fault(recording, context, window),
            "time": timestamp.isoformat(timespec="milliseconds") if onset_recorded else None,
            "tick": fault_event and fault_event.tick_index,
            "warnings": {warning.name: warning.format_message() for warning in active_warnings},
            "timeline": [serialize_event(event) for event in timeline],
            "faults": [serialize_event(event) for event in faults],
            "axis": header.axis_name,
            "simulated": header.simulated,
            "version": header.build.get("hallservo"),
            "ticks": tick_count,
            "cut_short": recording.truncated,
            "notes": recording.get_integrity_warnings(),
        }
    return FaultExplanation(results, window)
