"""Reads a training directory, which has a subdirectory of recordings for each label."""

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from models.collision.paper import PAPER_RATE_HZ
from models.collision.segments import (
    NORMAL_LABEL,
    UNKNOWN_LABEL,
    WINDOW_S,
    VibrationSegment,
    compute_window_length,
)
from tools.output import print_note
from tools.tables.vibration_recordings import (
    AUDIO_SUFFIXES,
    MAX_AXES,
    MOTION_SUFFIX,
    RATE_RANGE_HZ,
    TEXT_SUFFIXES,
    VibrationRecording,
    check_motion_coverage,
    get_motion_path,
    iter_motion_blocks,
    open_vibration_recording,
)

LABEL_PATTERN = re.compile(r"\w[\w -]{0,31}")
MAX_TRAINING_VALUES = 300_000_000
MIN_NORMAL_WINDOWS = 4


@dataclass(frozen=True, slots=True)
class VibrationDataset:
    segments: dict[str, list[VibrationSegment]]
    rate_known: bool
    paths: list[Path]


def read_dataset(
    directory: Path,
    rate_hz: float | None,
    columns: Sequence[str],
    report_progress: Callable[[float], None],
) -> VibrationDataset:
    labelled_paths = _find_labelled_files(directory)
    recordings = [
        (label, open_vibration_recording(path, rate_hz, columns)) for label, path in labelled_paths
    ]
    default_rate_hz, rate_known = _select_default_rate([recording for _, recording in recordings])
    _check_value_count([recording for _, recording in recordings])
    segments: dict[str, list[VibrationSegment]] = {label: [] for label, _ in recordings}
    remaining_values = MAX_TRAINING_VALUES
    reference = recordings[0][1]
    for index, (label, recording) in enumerate(recordings):
        if recording.channel_count != reference.channel_count:
            raise HallservoError(
                f"{recording.path} has {recording.channel_count} channels and {reference.path} has "
                f"{reference.channel_count}. Record the same channels in every file, or select "
                "them with --column."
            )
        segment = _read_segment(recording, recording.rate_hz or default_rate_hz, remaining_values)
        segments[label].append(segment)
        remaining_values -= segment.samples.size
        report_progress((index + 1) / len(recordings))
    if not rate_known:
        segments = _apply_assumed_rate(segments)
    segments = _drop_short_segments(segments)
    _check_window_counts(directory, segments)
    paths = [path for _, path in labelled_paths]
    return VibrationDataset(_drop_inconsistent_motion(segments), rate_known, paths)


def _find_labelled_files(directory: Path) -> list[tuple[str, Path]]:
    if not directory.is_dir():
        raise HallservoError(
            f"{directory} is not a directory. Give one that contains normal/, and x/ or y/."
        )
    labelled_paths = []
    for child in sorted(directory.iterdir()):
        label = child.name.strip().lower()
        if not child.is_dir() or label.startswith((".", "__")):
            continue
        paths = [path for path in sorted(child.rglob("*")) if _is_recording(path)]
        if paths and not LABEL_PATTERN.fullmatch(label):
            raise HallservoError(
                f"{child}: a label is at most 32 letters, digits, _, - or spaces. Rename it."
            )
        if not paths:
            print_note(f"{child} contains no WAV or CSV file, so it is skipped.")
        labelled_paths += [(label, path) for path in paths]
    labels = {label for label, _ in labelled_paths}
    if NORMAL_LABEL not in labels:
        raise HallservoError(
            f"{directory} has no subdirectory named normal with recordings in it. Put WAV or CSV "
            "files of normal operation there; `hallservo collision record` creates them."
        )
    if len(labels) > 1 + MAX_AXES:
        raise HallservoError(
            f"{directory} has over {MAX_AXES} labels besides normal. Merge some subdirectories."
        )
    if UNKNOWN_LABEL in labels and len(labels) > 2:
        print_note(
            f"The label {UNKNOWN_LABEL} is also printed for an alarm whose axis is not known."
        )
    return labelled_paths


def _is_recording(path: Path) -> bool:
    name = path.name.lower()
    if name.startswith((".", "~$", "readme", "notes", "license")) or name.endswith(MOTION_SUFFIX):
        return False
    return path.suffix.lower() in AUDIO_SUFFIXES | TEXT_SUFFIXES and path.is_file()


def _select_default_rate(recordings: Sequence[VibrationRecording]) -> tuple[float, bool]:
    """Return the sample rate for files that state none, and whether any file stated one."""
    rates_hz = [recording.rate_hz for recording in recordings if recording.rate_hz]
    path_without_rate = next(
        (recording.path for recording in recordings if not recording.rate_hz), None
    )
    if not rates_hz:
        return PAPER_RATE_HZ, False
    if path_without_rate and max(rates_hz) > 1.01 * min(rates_hz):
        raise HallservoError(
            f"{path_without_rate} gives no sample rate, and the others differ. Give --rate-hz."
        )
    if path_without_rate:
        print_note(f"{path_without_rate} gives no sample rate, so that of the others is used.")
    return rates_hz[0], True


def _create_size_error(recording: VibrationRecording) -> HallservoError:
    return HallservoError(
        f"{recording.path} brings the recordings to over {MAX_TRAINING_VALUES:,} values. "
        "Train on less data: a few minutes for each label are enough."
    )


def _check_value_count(recordings: Sequence[VibrationRecording]) -> None:
    """Reject recordings over the limit before any sample is read."""
    remaining_values = MAX_TRAINING_VALUES
    for recording in recordings:
        if recording.exceeds_sample_count(remaining_values // recording.channel_count):
            raise _create_size_error(recording)
        remaining_values -= (recording.sample_count or 0) * recording.channel_count


def _read_segment(
    recording: VibrationRecording, rate_hz: float, remaining_values: int
) -> VibrationSegment:
    blocks = [np.empty((recording.channel_count, 0), np.float32)]
    try:
        for block in recording.iter_blocks():
            blocks.append(block)
            if (remaining_values := remaining_values - block.size) < 0:
                raise _create_size_error(recording)
        segment = VibrationSegment(np.concatenate(blocks, axis=1), rate_hz)
    except MemoryError:
        blocks.clear()
        raise HallservoError(
            f"{recording.path} does not fit in memory. Train on less data: a few minutes for each "
            "label are enough."
        ) from None
    if not (path := get_motion_path(recording.path)).exists():
        return segment
    motion = np.vstack(list(iter_motion_blocks(path)) or [np.empty((0, 2))])
    check_motion_coverage(path, motion, segment.duration_s)
    return replace(segment, motion=motion)


def _apply_assumed_rate(
    segments: dict[str, list[VibrationSegment]],
) -> dict[str, list[VibrationSegment]]:
    """Assume the paper's rate, or a lower one at which the median normal segment is one window."""
    median_length = np.median([segment.samples.shape[1] for segment in segments[NORMAL_LABEL]])
    rate_hz = float(np.clip(median_length / WINDOW_S, RATE_RANGE_HZ[0], PAPER_RATE_HZ))
    print_note(
        f"No recording gives its sample rate, so {rate_hz:.0f} Hz is assumed and the service "
        "will reject the model. Give the rate with --rate-hz."
    )
    return {
        label: [replace(segment, rate_hz=rate_hz) for segment in group]
        for label, group in segments.items()
    }


def _drop_short_segments(
    segments: dict[str, list[VibrationSegment]],
) -> dict[str, list[VibrationSegment]]:
    retained = {
        label: [
            segment
            for segment in group
            if segment.samples.shape[1] >= compute_window_length(segment.rate_hz)
        ]
        for label, group in segments.items()
    }
    for label, group in retained.items():
        if short_count := len(segments[label]) - len(group):
            print_note(
                f"{short_count} recording(s) in {label} are under half a second, and are skipped."
            )
    return retained


def _check_window_counts(directory: Path, segments: dict[str, list[VibrationSegment]]) -> None:
    for label, group in segments.items():
        count = sum(
            segment.samples.shape[1] // compute_window_length(segment.rate_hz) for segment in group
        )
        if count < (min_count := MIN_NORMAL_WINDOWS if label == NORMAL_LABEL else 1):
            raise HallservoError(
                f"{directory / label} has {count} complete half-second windows, and training needs "
                f"{min_count}. Record more: start with a minute of normal operation."
            )


def _drop_inconsistent_motion(
    segments: dict[str, list[VibrationSegment]],
) -> dict[str, list[VibrationSegment]]:
    widths = {
        0 if segment.motion is None else segment.motion.shape[1]
        for group in segments.values()
        for segment in group
    }
    if len(widths) == 1:
        return segments
    print_note(
        f"The recordings do not all have the same axes in a {MOTION_SUFFIX} file, so none is used."
    )
    return {
        label: [replace(segment, motion=None) for segment in group]
        for label, group in segments.items()
    }
