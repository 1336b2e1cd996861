"""Reads a vibration recording and its motion file as streams, and writes segments."""

import itertools
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import soundfile

from controller.errors import HallservoError
from controller.storage.files import open_atomic
from models.arrays import FloatArray
from models.collision.segments import (
    AccelerationSamples,
    VibrationSegment,
)
from tools.tables.reader import Column, open_table
from tools.tables.source import WORKBOOK_SUFFIXES
from tools.tables.units import TO_SECONDS
from tools.tables.vibration_columns import open_text_recording

AUDIO_SUFFIXES = {".wav", ".wave", ".flac"}
TEXT_SUFFIXES = {".csv", ".tsv", ".txt", ".lvm", ".dat"} | WORKBOOK_SUFFIXES
MOTION_SUFFIX = ".motion.csv"
RATE_RANGE_HZ = (200.0, 400_000.0)
MAX_CHANNELS = 8
MAX_AXES = 8
_BLOCK_FRAMES = 1 << 16
_MAX_VALUE = 1e12
_MOTION_TOLERANCE_S = 0.05
# libsndfile shortens a truncated WAV to the data present, and reports that only in its log.
_TRUNCATION_PATTERN = re.compile(r"^data *: *(\d+) \(should be (\d+)\)", re.MULTILINE)
# A recorder that writes to a pipe declares a size near 2 or 4 GiB, because it cannot seek back.
_STREAMED_SIZE_RANGES = (range(2**31 - 2**16, 2**31 + 1), range(2**32 - 2**16, 2**32))


@dataclass(frozen=True, slots=True)
class VibrationRecording:
    path: Path
    rate_hz: float | None
    channel_count: int
    read_rows: Callable[[], Iterator[FloatArray]]
    exceeds_sample_count: Callable[[int], bool]
    """Tells whether each channel has more samples than that, without parsing them."""
    sample_count: int | None = None
    """The samples in each channel, if the file's header states it."""

    def iter_blocks(self) -> Iterator[AccelerationSamples]:
        sample_count = 0
        for rows in self.read_rows():
            if not np.abs(rows).max(initial=0) < _MAX_VALUE:
                index = np.argwhere(~(np.abs(rows) < _MAX_VALUE))[0, 0]
                raise HallservoError(
                    f"{self.path}: sample {sample_count + index + 1} is not finite, or is above "
                    f"{_MAX_VALUE:g}. Check how it was saved, and that --column names the "
                    "accelerometer."
                )
            sample_count += len(rows)
            yield np.ascontiguousarray(rows.T, np.float32)


def open_vibration_recording(
    path: Path, rate_hz: float | None, columns: Sequence[str]
) -> VibrationRecording:
    """`rate_hz` overrides the sample rate of a text file, but not that of an audio file."""
    if path.suffix.lower() in AUDIO_SUFFIXES:
        recording = _open_audio(path, columns)
    else:
        text = open_text_recording(path, columns)
        recording = VibrationRecording(
            path,
            text.resolve_rate_hz(rate_hz),
            len(text.channel_columns),
            text.iter_blocks,
            text.table.exceeds_row_count,
        )
    if recording.channel_count > MAX_CHANNELS:
        raise HallservoError(
            f"{path} has {recording.channel_count} channels, and the limit is {MAX_CHANNELS}. "
            "Select the accelerometer's channels with --column."
        )
    if recording.rate_hz and not RATE_RANGE_HZ[0] <= recording.rate_hz <= RATE_RANGE_HZ[1]:
        raise HallservoError(
            f"{path} has a sample rate of {recording.rate_hz:.4g} Hz, outside "
            f"{RATE_RANGE_HZ[0]:.0f} to {RATE_RANGE_HZ[1]:.0f} Hz. If its time is not in seconds, "
            "name the column time_ms or time_us, or give --rate-hz."
        )
    return recording


def _open_audio(path: Path, columns: Sequence[str]) -> VibrationRecording:
    def create_read_error(error: Exception) -> HallservoError:
        cause = getattr(error, "error_string", str(error)).rstrip(".")
        return HallservoError(f"{path} cannot be read as audio: {cause}. Save it again as WAV.")

    try:
        with path.open("rb") as file:
            info = soundfile.info(file)
    except soundfile.SoundFileError as error:
        raise create_read_error(error) from None
    if match := _TRUNCATION_PATTERN.search(info.extra_info):
        declared_bytes, actual_bytes = map(int, match.groups())
        is_streamed = any(declared_bytes in sizes for sizes in _STREAMED_SIZE_RANGES)
        if declared_bytes > actual_bytes and not is_streamed:
            raise HallservoError(
                f"{path} is truncated after sample {info.frames:,}: it has {actual_bytes:,} of the "
                f"{declared_bytes:,} bytes that its header declares. Copy or record it again."
            )
    channel_names = [str(index + 1) for index in range(info.channels)]
    if not set(columns) <= set(channel_names):
        raise HallservoError(
            f"{path} has channels 1 to {info.channels}. Give --column a number in that range."
        )
    channel_indices = [channel_names.index(column) for column in columns or channel_names]

    def read_rows() -> Iterator[FloatArray]:
        try:
            with path.open("rb") as file, soundfile.SoundFile(file) as audio_file:
                while len(block := audio_file.read(_BLOCK_FRAMES, "float32", always_2d=True)):
                    yield block[:, channel_indices] if columns else block
        except soundfile.SoundFileError as error:
            raise create_read_error(error) from None

    return VibrationRecording(
        path,
        float(info.samplerate),
        len(channel_indices),
        read_rows,
        lambda count: info.frames > count,
        info.frames,
    )


def get_motion_path(recording_path: Path) -> Path:
    return recording_path.with_suffix(MOTION_SUFFIX)


def iter_motion_blocks(path: Path) -> Iterator[FloatArray]:
    """Yield rows of the time and each axis's commanded velocity."""
    table = open_table(
        path,
        lambda names: any(re.match("time(_|$)", n) for n in names) and len(names) > 1,
        "time_s",
    )
    times = table.find_columns("time", TO_SECONDS)
    time_column = table.select_column([c for c in times if c.unit == "s"] or times, "time_s")
    columns = (Column(index, name) for index, name in enumerate(table.layout.column_names))
    axes = sorted((c for c in columns if c.name.startswith("velocity")), key=lambda c: c.name)
    if not 0 < len(axes) <= MAX_AXES:
        raise HallservoError(
            f"{path} needs 1 to {MAX_AXES} columns whose names start with velocity, such as "
            "velocity_mm_s. Rename the columns."
        )
    last_s = -np.inf
    for line_numbers, rows in table.read_chunks([time_column, *axes]):
        is_invalid = ~np.isfinite(rows).all(axis=1) | (np.diff(rows[:, 0], prepend=last_s) < 0)
        if is_invalid.any():
            raise HallservoError(
                f"{path}:{line_numbers[is_invalid.argmax()]}: this row has an empty cell, or a "
                "decreasing time_s. Correct it."
            )
        last_s = rows[-1, 0]
        yield rows


def check_motion_coverage(path: Path, motion: FloatArray, end_s: float) -> None:
    if not len(motion) or motion[-1, 0] < end_s - _MOTION_TOLERANCE_S:
        raise HallservoError(
            f"{path} ends before its recording does. Its time_s counts from the first sample; "
            "complete it, or shorten the recording."
        )


def save_segment(segment: VibrationSegment, directory: Path) -> Path:
    """Write `segment` to the first unused take-NNN.wav in `directory`, with its motion file."""
    paths = (directory / f"take-{number:03d}.wav" for number in itertools.count(1))
    path = next(candidate for candidate in paths if not candidate.exists())
    if segment.motion is not None:
        with open_atomic(get_motion_path(path)) as file:
            header = "time_s,velocity_mm_s"
            np.savetxt(file, segment.motion, ("%.6f", "%.12g"), ",", header=header, comments="")
    with open_atomic(path) as file:
        soundfile.write(file, segment.samples.T, round(segment.rate_hz), "FLOAT", format="WAV")
    return path
