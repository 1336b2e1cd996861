"""Opens a collision model, a recording and its motion file, and checks that they match."""

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np

from controller.errors import HallservoError
from controller.storage.files import read_bounded
from models.arrays import FloatArray
from models.collision import model_file
from models.collision.playback import MOTION_HISTORY_S, classify_windows, detect_alarms
from models.collision.segments import CollisionAlarm
from models.errors import DataError
from tools.output import print_note
from tools.tables.vibration_recordings import (
    check_motion_coverage,
    get_motion_path,
    iter_motion_blocks,
    open_vibration_recording,
)


def load_collision_model(path: Path) -> model_file.TrainedCollisionModel:
    return model_file.decode_model(read_bounded(path, model_file.MAX_BYTES), str(path))


class _MotionFileReader:
    """Reads a recording's motion file incrementally. Intervals must be requested in order."""

    def __init__(self, recording_path: Path, axis_count: int) -> None:
        self._path = get_motion_path(recording_path)
        if not self._path.exists():
            raise HallservoError(
                f"{self._path} is missing, and the model was trained with the commanded motion. "
                "Record with `hallservo collision record`, or train without the motion files."
            )
        self._blocks = iter_motion_blocks(self._path)
        self._rows = np.empty((0, 1 + axis_count))

    def read_interval(self, start_s: float, end_s: float) -> FloatArray:
        while not len(self._rows) or self._rows[-1, 0] < end_s:
            if (rows := next(self._blocks, None)) is None:
                break
            if rows.shape[1] != self._rows.shape[1]:
                raise HallservoError(
                    f"{self._path} has {rows.shape[1] - 1} axes, but the model has "
                    f"{self._rows.shape[1] - 1}. Use the columns that it was trained with."
                )
            self._rows = np.vstack((self._rows, rows))
        check_motion_coverage(self._path, self._rows, end_s)
        self._rows = self._rows[self._rows[:, 0].searchsorted(start_s - MOTION_HISTORY_S) :]
        start_row, end_row = self._rows[:, 0].searchsorted([start_s, end_s])
        return self._rows[start_row:end_row]


class CollisionPlayback:
    def __init__(
        self, model_path: Path, path: Path, rate_hz: float | None, columns: Sequence[str]
    ) -> None:
        trained_model = load_collision_model(model_path)
        model = trained_model.model
        self._recording = recording = open_vibration_recording(path, rate_hz, columns)
        self._rate_hz = recording.rate_hz or model.rate_hz
        if recording.channel_count != model.channel_count:
            raise HallservoError(
                f"{path} has {recording.channel_count} channels, and {model_path} was trained on "
                f"{model.channel_count}. Select the same channels with --column, or train again."
            )
        if not trained_model.rate_known and abs(self._rate_hz / model.rate_hz - 1) > 0.01:
            raise HallservoError(
                f"{path} has a sample rate of {self._rate_hz:.0f} Hz, but {model_path} was trained "
                f"on files with no stated rate. Train again with --rate-hz {self._rate_hz:.0f}."
            )
        if recording.rate_hz is None:
            print_note(
                f"{path} gives no sample rate, so the model's {model.rate_hz:.0f} Hz is used."
            )
        try:
            self._classifier = trained_model.create_classifier(self._rate_hz)
        except DataError as error:
            raise HallservoError(f"{path}: {error}") from None
        self._trained_model = trained_model
        self._read_motion = None
        if model.motion_axis_count:
            self._read_motion = _MotionFileReader(path, model.motion_axis_count).read_interval

    def iter_labels(self) -> Iterator[tuple[float, str, float]]:
        """Yield the start time in seconds, the label and the score of each window."""
        blocks = self._recording.iter_blocks()
        results = classify_windows(self._classifier, blocks, self._rate_hz, self._read_motion)
        if (first_result := next(results, None)) is None:
            raise HallservoError(
                f"{self._recording.path} is shorter than half a second. Record for longer."
            )
        yield first_result
        yield from results

    def iter_alarms(self) -> Iterator[CollisionAlarm]:
        """Yield the alarms that the real-time task would raise."""
        detector = self._trained_model.create_detector(self._rate_hz)
        blocks = self._recording.iter_blocks()
        return detect_alarms(detector, blocks, self._rate_hz, self._read_motion)
