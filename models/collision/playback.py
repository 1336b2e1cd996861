"""Runs a trained model over a stream of sample blocks, in bounded memory."""

from collections.abc import Callable, Iterable, Iterator

from models.arrays import FloatArray
from models.collision.detector import CollisionDetector
from models.collision.model import CollisionModel
from models.collision.paper import PaperCollisionDetector
from models.collision.segments import WINDOW_S, AccelerationSamples, CollisionAlarm, iter_windows
from models.collision.window_classifier import WindowClassifier

MOTION_HISTORY_S = 1.0
"""How much commanded motion from before a window is passed to the classifier."""

_BASELINE_S = 2.0

MotionReader = Callable[[float, float], FloatArray]
"""Returns the rows of commanded motion from a start time to an end time, in seconds."""


class BaselineWindowClassifier(WindowClassifier):
    """Also passes the first windows to `detector`, which measures the run's baseline."""

    def __init__(self, model: CollisionModel, rate_hz: float) -> None:
        super().__init__(model, rate_hz)
        self.detector = CollisionDetector(model, rate_hz)

    def classify_window(
        self, start_s: float, samples: AccelerationSamples, motion: FloatArray | None
    ) -> tuple[str, float]:
        if start_s < _BASELINE_S:
            new_motion = None if motion is None else motion[motion[:, 0] >= start_s]
            self.detector.process_samples(samples, new_motion)
        return super().classify_window(start_s, samples, motion)


def classify_windows(
    classifier: WindowClassifier | PaperCollisionDetector,
    blocks: Iterable[AccelerationSamples],
    rate_hz: float,
    read_motion: MotionReader | None,
) -> Iterator[tuple[float, str, float]]:
    """Yield the start time in seconds, the label and the score of each window."""
    for start_s, samples in iter_windows(blocks, rate_hz):
        interval_s = (start_s - MOTION_HISTORY_S, start_s + WINDOW_S)
        motion = read_motion(*interval_s) if read_motion else None
        yield start_s, *classifier.classify_window(start_s, samples, motion)


def detect_alarms(
    detector: CollisionDetector | PaperCollisionDetector,
    blocks: Iterable[AccelerationSamples],
    rate_hz: float,
    read_motion: MotionReader | None,
) -> Iterator[CollisionAlarm]:
    """Yield each alarm once: with its axis, unless `blocks` ends before it is classified."""
    start_s = 0.0
    pending_alarms: dict[float, CollisionAlarm] = {}
    for samples in blocks:
        end_s = (detector.sample_count + samples.shape[1]) / rate_hz
        motion = read_motion(start_s, end_s) if read_motion else None
        for alarm in detector.process_samples(samples, motion):
            pending_alarms[alarm.time_s] = alarm
            if alarm.classified:
                yield pending_alarms.pop(alarm.time_s)
        start_s = end_s
    yield from pending_alarms.values()
