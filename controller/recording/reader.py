"""Reads a recording chunk by chunk, tolerating truncation and skipping corrupt chunks."""

import json
import math
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from mcap.records import Attachment, Channel, Chunk, DataEnd, McapRecord, Message, Metadata
from mcap.stream_reader import StreamReader, breakup_chunk

from controller.recording.entries import (
    TICKS_TOPIC,
    TOPICS_BY_CHANNEL_ID,
    RecordedSnapshot,
    RecordingEntry,
    TickBlock,
)
from controller.recording.header import (
    AXIS_CONFIG_ATTACHMENT,
    CONFIGURATION_ATTACHMENT,
    METADATA_NAME,
    RecordingHeader,
)
from controller.recording.retention import MCAP_MAGIC
from controller.recording.schema import FORMAT_VERSION
from models.errors import DataError

# Sized for the axis configuration attachment, which contains the models.
MAX_RECORD_BYTES = 128 * 2**20
_MAX_SENSOR_COUNT = 64
_REQUIRED_ATTACHMENTS = {AXIS_CONFIG_ATTACHMENT, CONFIGURATION_ATTACHMENT}
_MALFORMED_DATA_ERRORS = (
    ValueError,
    LookupError,
    TypeError,
    AttributeError,
    ArithmeticError,
    RecursionError,
)


def _iter_mcap_records(file: BinaryIO) -> Iterator[McapRecord]:
    """Yield records from the current offset, up to the first truncated or malformed one."""
    reader = StreamReader(
        file, skip_magic=True, emit_chunks=True, record_size_limit=MAX_RECORD_BYTES
    )
    try:
        yield from reader.records
    except Exception:  # mcap also propagates exceptions from struct and the codecs.
        return


class RecordingReader:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.truncated = False
        self.corrupt_chunk_count = 0
        """This and `truncated` are valid only after the whole file has been iterated."""
        if path.is_dir():
            raise DataError(f"{path} is a directory. Specify one of the .mcap files in it.")
        with path.open("rb") as file, self.translate_errors():
            self.size_bytes = path.stat().st_size
            self.header = self._read_header(file)
            self._data_offset = file.tell()

    @contextmanager
    def translate_errors(self) -> Iterator[None]:
        """Raise decoding errors as `DataError`. Chunks have CRCs, so these are not corruption."""
        try:
            yield
        except _MALFORMED_DATA_ERRORS as error:
            raise DataError(
                f"{self.path} is malformed: {error!r}. Use an unmodified hallservo recording."
            ) from None

    def iter_chunks(
        self, on_progress: Callable[[float], None] = lambda _: None, start_offset: int | None = None
    ) -> Iterator[tuple[int, list[TickBlock | RecordedSnapshot]]]:
        """Yield each chunk's file offset, which is a valid `start_offset`, and its items."""
        corrupt_count, is_complete = 0, False
        with self.path.open("rb") as file:
            offset = file.seek(start_offset or self._data_offset)
            for record in _iter_mcap_records(file):
                if is_complete := isinstance(record, DataEnd):
                    break
                if isinstance(record, Chunk):
                    if (entries := self._extract_entries(record)) is None:
                        corrupt_count += 1
                    else:
                        with self.translate_errors():
                            items = [decode_entry(entry, self.header) for entry in entries]
                        yield offset, items
                    on_progress(offset / self.size_bytes)
                offset = file.tell()
        if start_offset is None:
            self.truncated, self.corrupt_chunk_count = not is_complete, corrupt_count

    def iter_items(
        self, on_progress: Callable[[float], None] = lambda _: None
    ) -> Iterator[TickBlock | RecordedSnapshot]:
        for _, items in self.iter_chunks(on_progress):
            yield from items

    def build_no_ticks_error(self) -> DataError:
        return DataError(f"{self.path} ends before its first tick, so it contains no signals.")

    def get_integrity_warnings(self) -> list[str]:
        warnings = []
        if self.truncated:
            warnings.append("The file is truncated, and was read up to its last complete chunk.")
        if self.corrupt_chunk_count:
            warnings.append(f"Corrupt chunks were skipped: {self.corrupt_chunk_count}.")
        return warnings

    def _read_header(self, file: BinaryIO) -> RecordingHeader:
        wrong_format_error = DataError(
            f"{self.path} is not a hallservo recording. Specify a file from `hallservo record`, "
            "from --record, or from the axis's recordings directory."
        )
        if file.read(len(MCAP_MAGIC)) != MCAP_MAGIC:
            raise wrong_format_error
        metadata: dict[str, str] = {}
        attachments: dict[str, bytes] = {}
        for record in _iter_mcap_records(file):
            if isinstance(record, Metadata) and record.name == METADATA_NAME:
                metadata = record.metadata
                if (format_version := int(metadata["format"])) > FORMAT_VERSION:
                    raise DataError(
                        f"{self.path} has the newer format {format_version}, but this release "
                        f"reads formats up to {FORMAT_VERSION}. Upgrade hallservo."
                    )
            elif isinstance(record, Attachment):
                attachments[record.name] = record.data
            elif isinstance(record, Chunk | Channel | DataEnd):
                raise wrong_format_error
            if metadata and attachments.keys() >= _REQUIRED_ATTACHMENTS:
                return _decode_header(metadata, attachments)
        raise self.build_no_ticks_error()

    def _extract_entries(self, chunk: Chunk) -> list[RecordingEntry] | None:
        """Return None if the chunk is corrupt."""
        if chunk.uncompressed_size > MAX_RECORD_BYTES:
            return None
        try:
            records = breakup_chunk(chunk, validate_crc=True)
        except Exception:  # Each decompressor raises its own exception types.
            return None
        return [
            RecordingEntry(
                TOPICS_BY_CHANNEL_ID[record.channel_id],
                record.log_time - self.header.epoch_ns,
                record.data,
            )
            for record in records
            if type(record) is Message and record.channel_id in TOPICS_BY_CHANNEL_ID
        ]


def _decode_header(metadata: dict[str, str], attachments: dict[str, bytes]) -> RecordingHeader:
    axis_config = json.loads(attachments[AXIS_CONFIG_ATTACHMENT])
    configuration = attachments[CONFIGURATION_ATTACHMENT].decode()
    header = RecordingHeader.from_metadata(metadata, axis_config, configuration)
    if not (0 < header.sensor_count <= _MAX_SENSOR_COUNT and 1 <= header.rate_hz < math.inf):
        raise ValueError(
            f"sensors ({header.sensor_count}) or rate_hz ({header.rate_hz:g}) is out of range"
        )
    return header


def decode_entry(entry: RecordingEntry, header: RecordingHeader) -> TickBlock | RecordedSnapshot:
    entry_class = TickBlock if entry.topic == TICKS_TOPIC else RecordedSnapshot
    return entry_class(entry, header.format_version)
