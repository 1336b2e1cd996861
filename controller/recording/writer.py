"""Writes entries as MCAP, in small chunks, so that truncation loses little data."""

import json
from typing import BinaryIO

import numpy as np
from mcap.writer import Writer

from controller.recording.entries import STATE_TOPIC, TICKS_TOPIC, RecordingEntry, TickBlock
from controller.recording.header import (
    AXIS_CONFIG_ATTACHMENT,
    CONFIGURATION_ATTACHMENT,
    METADATA_NAME,
    RecordingHeader,
)
from controller.recording.traces import extract_traces

SIGNALS_TOPIC = "/signals"
_CHUNK_BYTES = 1 << 18
# Finer than any sensor's resolution. The tick blocks hold the exact values.
_SIGNAL_DECIMALS = 6


class RecordingWriter:
    def __init__(self, file: BinaryIO, header: RecordingHeader) -> None:
        self._header = header
        self._writer = writer = Writer(file, chunk_size=_CHUNK_BYTES)
        self._channel_ids: dict[str, int] = {}
        writer.start(library=f"hallservo {header.build['hallservo']}")
        writer.add_metadata(METADATA_NAME, header.encode_metadata())
        writer.add_attachment(
            0, 0, CONFIGURATION_ATTACHMENT, "application/yaml", header.configuration.encode()
        )
        writer.add_attachment(
            0, 0, AXIS_CONFIG_ATTACHMENT, "application/json", json.dumps(header.setup).encode()
        )
        # The registration order assigns the IDs in TOPICS_BY_CHANNEL_ID.
        self._register_channel(STATE_TOPIC, {"tick": "integer"})
        self._register_channel(TICKS_TOPIC, {"first": "integer", "count": "integer"})

    def write_entry(self, entry: RecordingEntry) -> None:
        self._write_message(entry.topic, entry.time_ns, entry.content)
        if entry.topic == TICKS_TOPIC:
            self._write_signals(TickBlock(entry))

    def finish_file(self) -> None:
        self._writer.finish()  # type: ignore[no-untyped-call]

    def _register_channel(self, topic: str, types: dict[str, str]) -> None:
        properties = {name: {"type": json_type} for name, json_type in types.items()}
        schema = json.dumps({"type": "object", "properties": properties}).encode()
        name = "hallservo." + topic.rpartition("/")[2].capitalize()
        schema_id = self._writer.register_schema(name, "jsonschema", schema)
        self._channel_ids[topic] = self._writer.register_channel(topic, "json", schema_id)

    def _write_message(self, topic: str, time_ns: int, content: bytes, sequence: int = 0) -> None:
        time_ns += self._header.epoch_ns
        self._writer.add_message(
            self._channel_ids[topic], time_ns, content, time_ns, sequence % 2**32
        )

    def _write_signals(self, block: TickBlock) -> None:
        """Write one flat message per tick for third-party viewers, omitting non-finite values."""
        traces = extract_traces(block, self._header.sensor_count)
        columns = {"tick": block.get_floats("number")} | traces
        if SIGNALS_TOPIC not in self._channel_ids:
            self._register_channel(SIGNALS_TOPIC, dict.fromkeys(columns, "number"))
        table = np.column_stack(list(columns.values())).round(_SIGNAL_DECIMALS)
        present = np.isfinite(table)
        # %-formatting is faster than json.dumps, and writes shorter numbers.
        templates: dict[bytes, bytes] = {}
        for index, time_ns in enumerate(block.times_ns):
            mask = present[index]
            if (key := mask.tobytes()) not in templates:
                members = (
                    f'"{name}":%.14g'
                    for name, is_present in zip(columns, mask, strict=True)
                    if is_present
                )
                templates[key] = ("{" + ",".join(members) + "}").encode()
            content = templates[key] % tuple(table[index][mask].tolist())
            self._write_message(SIGNALS_TOPIC, time_ns, content, block.first_tick + index)
