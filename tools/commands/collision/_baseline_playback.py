"""Plays a recording back, and reports how its baseline differs from the training data."""

from collections.abc import Iterator

import numpy as np

from models.collision.baseline import DB_PER_NEPER, REPORT_THRESHOLD_DB
from models.collision.detector import CollisionDetector
from models.collision.model import CollisionModel
from models.collision.playback import BaselineWindowClassifier, detect_alarms
from models.collision.segments import CollisionAlarm
from tools.output import print_note
from tools.tables.vibration_playback import CollisionPlayback


class BaselinePlayback(CollisionPlayback):
    def iter_labels(self) -> Iterator[tuple[float, str, float]]:
        model = self._trained_model.model
        if not isinstance(model, CollisionModel):
            yield from super().iter_labels()
            return
        self._classifier = classifier = BaselineWindowClassifier(model, self._rate_hz)
        yield from super().iter_labels()
        _report_baseline(
            classifier.detector,
            "The labels compare each window with the training data. If this level is normal, "
            "use --alarms, which tracks it, or train again.",
        )

    def iter_alarms(self) -> Iterator[CollisionAlarm]:
        detector = self._trained_model.create_detector(self._rate_hz)
        blocks = self._recording.iter_blocks()
        yield from detect_alarms(detector, blocks, self._rate_hz, self._read_motion)
        if isinstance(detector, CollisionDetector):
            _report_baseline(
                detector, "It raises no alarm. Check for rubbing and for a loose accelerometer."
            )


def _report_baseline(detector: CollisionDetector, remedy: str) -> None:
    if not detector.baseline_changed:
        return
    layout = detector.model.layout
    wide_edges_hz = layout.broadband_edges_hz
    wide_bands_hz = np.column_stack((wide_edges_hz[:-1], wide_edges_hz[1:]))
    bands_hz = np.vstack((layout.tone_edges_hz.reshape(-1, 2), wide_bands_hz))
    changes_db = DB_PER_NEPER * detector.state.baseline.log_gains
    changes = ", ".join(
        f"{change_db:+.1f} dB at {low_hz:.0f} to {high_hz:.0f} Hz"
        for (low_hz, high_hz), change_db in zip(bands_hz, changes_db, strict=True)
        if abs(change_db) >= REPORT_THRESHOLD_DB
    )
    print_note(f"The vibration baseline differs from the training data: {changes}. {remedy}")
