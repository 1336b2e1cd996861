"""The entries of the ring buffer and of a file: tick blocks and snapshots of the core's state."""

import base64
import json
from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from controller.recording.codec import (
    ColumnDecoder,
    EncodedColumn,
    decode_float_column,
    encode_column,
)
from controller.recording.migrations import migrate_column, migrate_component_name
from controller.recording.schema import FORMAT_VERSION
from models.arrays import FloatArray, IntArray

TICKS_TOPIC = "/replay/ticks"
STATE_TOPIC = "/replay/state"
TOPICS_BY_CHANNEL_ID = {1: STATE_TOPIC, 2: TICKS_TOPIC}
"""The IDs are fixed, so that other chunks stay readable if the one that declares them is lost."""
_MISSING_COLUMN: EncodedColumn = {"kind": "plain"}
_ACCELEROMETER_AXIS_COUNT = 3
_DECODER = ColumnDecoder()


class RecordingEntry(NamedTuple):
    topic: str
    time_ns: int
    content: bytes


def _encode_json(content: dict[str, Any]) -> bytes:
    return json.dumps(content, separators=(",", ":")).encode()


def encode_ticks_entry(records: Sequence[Any]) -> RecordingEntry:
    """`records` must have consecutive tick numbers."""
    content = {"first": records[0].number, "count": len(records), "ticks": encode_column(records)}
    return RecordingEntry(TICKS_TOPIC, records[0].inputs.time_ns, _encode_json(content))


def encode_state_entry(snapshot: dict[str, Any], tick_index: int, time_ns: int) -> RecordingEntry:
    components = {name: encode_column([state]) for name, state in snapshot.items()}
    content = {"tick": tick_index, "parts": components}
    return RecordingEntry(STATE_TOPIC, time_ns, _encode_json(content))


class RecordedSnapshot:
    """The state of each core component immediately before tick `tick_index`."""

    def __init__(self, entry: RecordingEntry, format_version: int = FORMAT_VERSION) -> None:
        content = json.loads(entry.content)
        self.time_ns = entry.time_ns
        self.tick_index = int(content["tick"])
        self.components = {
            migrate_component_name(name, format_version): migrate_column(column, 1, format_version)
            for name, column in content["parts"].items()
        }

    def decode_component(self, component_name: str) -> Any:
        if component_name not in self.components:
            return None
        return _DECODER.decode_value(self.components[component_name])


class TickBlock:
    """Consecutive ticks, accessed by dotted field path. A missing field reads as None or NaN."""

    def __init__(self, entry: RecordingEntry, format_version: int = FORMAT_VERSION) -> None:
        content = json.loads(entry.content)
        self.first_tick, self.tick_count = int(content["first"]), int(content["count"])
        self.end_tick = self.first_tick + self.tick_count
        self._ticks = migrate_column(content["ticks"], self.tick_count, format_version)
        if not 0 < self.tick_count == len(self.get_column("number")["values"]):
            raise ValueError(f"the block at tick {self.first_tick} has an invalid tick count")

    def get_column(self, path: str) -> EncodedColumn:
        column = self._ticks
        for name in path.split("."):
            column = column.get("fields", {}).get(name, _MISSING_COLUMN)
        return column

    def get_values(self, path: str) -> list[Any]:
        column = self.get_column(path)
        if column is _MISSING_COLUMN:
            return [None] * self.tick_count
        return _DECODER.decode_column(column, self.tick_count)

    def get_floats(self, path: str) -> FloatArray:
        """Return one value per tick, with NaN for None."""
        column = self.get_column(path)
        values = decode_float_column(column) if column["kind"] == "float" else self.get_values(path)
        return np.asarray(values, np.float64).reshape(self.tick_count)

    @cached_property
    def times_ns(self) -> list[int]:
        return self.get_values("inputs.time_ns")

    def get_vibration_samples(self) -> tuple[FloatArray, IntArray]:
        """Return the accelerometer samples in g, one per row, and each tick's sample count."""
        samples = self.get_column("inputs.vibration.samples")
        if samples["kind"] != "bytes":
            return np.empty((0, _ACCELEROMETER_AXIS_COUNT)), np.zeros(self.tick_count, np.int64)
        flat_counts = np.frombuffer(base64.b64decode(samples["data"]), "<i2")
        counts = flat_counts.reshape(-1, _ACCELEROMETER_AXIS_COUNT)
        bytes_per_sample = counts.itemsize * _ACCELEROMETER_AXIS_COUNT
        samples_per_tick = np.array(samples["lengths"]) // bytes_per_sample
        g_per_count = np.repeat(self.get_floats("inputs.vibration.g_per_count"), samples_per_tick)
        return counts * g_per_count[:, None], samples_per_tick

    def compute_mean_fields_mt(self, sensor_count: int) -> FloatArray:
        """Return one row per tick: the mean of its valid Hall scans, or NaN if it has none."""
        scans = self.get_column("inputs.scans")
        sums_mt = np.zeros((self.tick_count, sensor_count))
        scan_counts = np.zeros((self.tick_count, 1))
        fields = scans.get("items", {}).get("fields", {}).get("fields_mt")
        if fields and fields["items"]["kind"] == "float":
            scan_rows = np.repeat(np.arange(self.tick_count), scans["lengths"])
            valid_rows = scan_rows[np.flatnonzero(fields["lengths"])]
            fields_mt = decode_float_column(fields["items"]).reshape(len(valid_rows), sensor_count)
            np.add.at(sums_mt, valid_rows, fields_mt)
            np.add.at(scan_counts, valid_rows, 1)
        return sums_mt / np.where(scan_counts, scan_counts, np.nan)
