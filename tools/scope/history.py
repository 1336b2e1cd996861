"""The scope's signal history, in blocks of 0.1 s.

A running axis's samples stay in memory. For a recording, only each block's envelope stays in
memory, and its samples are reloaded when a view needs them.
"""

import math
import threading
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from controller.core.tasks.ranging_settings import NodeHealth
from controller.recording.entries import RecordedSnapshot, TickBlock
from controller.recording.header import RecordingHeader
from controller.recording.traces import extract_traces
from models.arrays import FloatArray
from tools.reports.decimation import compute_envelope
from tools.reports.timeline import EventExtractor, format_enum_value

LIVE_RETENTION_S = 60
_MAX_EVENTS = 20_000


class BlockSamples(NamedTuple):
    table: FloatArray
    """One row per tick: `time_s`, followed by the traces."""
    vibration_g: NDArray[np.float32]
    vibration_rate_hz: float
    fault_details: dict[int, str]


class HistoryBlock(NamedTuple):
    start_s: float
    end_s: float
    envelope: FloatArray
    """Two rows, with each column's minimum and maximum."""
    load_samples: Callable[[], BlockSamples]


class ScopeAnnotation(NamedTuple):
    time_s: float
    text: str
    is_fault: bool


@dataclass(frozen=True)
class HistorySnapshot:
    """An immutable copy of the history, which can be read without a lock."""

    header: RecordingHeader
    origin_ns: int
    column_names: list[str]
    blocks: tuple[HistoryBlock, ...]
    annotations: tuple[ScopeAnnotation, ...]
    heat_maps: tuple[tuple[float, dict[str, Any]], ...]


class SignalHistory:
    def __init__(self, header: RecordingHeader, retention_s: int | None = None) -> None:
        self._header = header
        self._lock = threading.Lock()
        self._origin_ns: int | None = None
        self._column_names: list[str] = []
        self._event_extractor = EventExtractor()
        self._retention_s = retention_s or math.inf
        self._blocks: deque[HistoryBlock] = deque()
        self._annotations: deque[ScopeAnnotation] = deque(maxlen=_MAX_EVENTS)
        # Heat maps come from state snapshots, which are recorded once per second.
        max_heat_map_count = retention_s and retention_s + 1
        self._heat_maps: deque[tuple[float, dict[str, Any]]] = deque(maxlen=max_heat_map_count)

    def get_snapshot(self) -> HistorySnapshot | None:
        with self._lock:
            if self._origin_ns is None or not self._blocks:
                return None
            contents = tuple(self._blocks), tuple(self._annotations), tuple(self._heat_maps)
            return HistorySnapshot(self._header, self._origin_ns, self._column_names, *contents)

    def add_recorded_state(self, snapshot: RecordedSnapshot) -> None:
        if state := snapshot.decode_component("ranging"):
            wiring = self._header.decoded_axis_config["ranging"]["settings"]["wiring"]
            with self._lock:
                time_s = self._convert_to_seconds(snapshot.time_ns)
                self._heat_maps.append((time_s, _build_heat_map(state, wiring)))

    def add_block(
        self, block: TickBlock, reload_samples: Callable[[], BlockSamples] | None = None
    ) -> None:
        """The samples are retained in memory unless `reload_samples` is given."""
        samples = self.decode_samples(block)
        time_s = samples.table[:, 0]
        envelope = compute_envelope(samples.table, np.zeros(1, np.int64))
        load_samples = reload_samples or (lambda: samples)
        history_block = HistoryBlock(float(time_s[0]), float(time_s[-1]), envelope, load_samples)
        events = self._event_extractor.extract_events(block)
        with self._lock:
            self._blocks.append(history_block)
            for event in events:
                event_s = self._convert_to_seconds(event.time_ns)
                self._annotations.append(ScopeAnnotation(event_s, event.text, event.fault_code > 0))
            while self._blocks[0].end_s < history_block.end_s - self._retention_s:
                self._blocks.popleft()
            while self._annotations and self._annotations[0].time_s < self._blocks[0].start_s:
                self._annotations.popleft()

    def decode_samples(self, block: TickBlock) -> BlockSamples:
        block_traces = extract_traces(block, self._header.sensor_count)
        self._column_names = self._column_names or ["time_s", *block_traces]
        time_s = list(map(self._convert_to_seconds, block.times_ns))
        codes = block.get_values("outputs.signals.fault")
        details = block.get_values("outputs.signals.fault_detail")
        return BlockSamples(
            np.column_stack([time_s, *block_traces.values()]),
            block.get_vibration_samples()[0].astype(np.float32),
            float(np.nan_to_num(block.get_floats("inputs.vibration.rate_hz")).max()),
            dict(zip(codes, details, strict=True)),
        )

    def _convert_to_seconds(self, time_ns: int) -> float:
        """The first converted time becomes the origin."""
        if self._origin_ns is None:
            self._origin_ns = time_ns
        return (time_ns - self._origin_ns) / 1e9


def _build_heat_map(state: dict[str, Any], wiring: dict[str, Any]) -> dict[str, Any]:
    readings = zip(state["distance_mm"], state["trigger_ns"], state["health"], strict=True)
    nodes = []
    for distance_mm, trigger_ns, health in readings:
        is_fresh = state["now_ns"] - (trigger_ns or 0) <= state["max_age_ns"]
        health_name = format_enum_value(NodeHealth, health)
        nodes.append({"distance_mm": distance_mm if is_fresh else None, "health": health_name})
    return {"columns": wiring["columns"], "nodes": nodes}
