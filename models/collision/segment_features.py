"""The features of a training segment, computed once for the impact and rubbing fits."""

from dataclasses import dataclass

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray
from models.collision.frame_levels import find_masked_frames, find_transient_frames
from models.collision.frontend import VibrationFrontEnd
from models.collision.motion import (
    compute_frame_speeds,
    count_transients,
)
from models.collision.segments import VibrationSegment


@dataclass
class SegmentFeatures:
    """The front end's output for one segment, with the times and speeds of its frames."""

    front_end: VibrationFrontEnd
    motion: FloatArray
    powers: FloatArray
    frame_ends_s: FloatArray
    speeds: FloatArray
    energies: FloatArray
    step_ends_s: FloatArray

    def count_transients(self, hold_s: float) -> IntArray:
        """Count the axes with a transient in the preceding `hold_s`, by type and step."""
        return count_transients(self.motion, self.step_ends_s, hold_s)

    def find_transient_frames(self, hold_s: float) -> BoolArray:
        return find_transient_frames(self.motion, self.frame_ends_s, self.front_end.frame_s, hold_s)

    def find_masked_frames(self, hold_s: float) -> BoolArray:
        frame_s = self.front_end.frame_s
        return find_masked_frames(self.motion, self.frame_ends_s, frame_s, hold_s, 0)[0]


def extract_features(front_end: VibrationFrontEnd, segment: VibrationSegment) -> SegmentFeatures:
    powers = front_end.compute_band_powers(segment.samples)
    energies = front_end.compute_ringdown_energies(segment.samples).astype(np.float64)
    motion = np.empty((0, 1)) if segment.motion is None else segment.motion
    frame_ends_s = front_end.compute_frame_ends_s(0, len(powers))
    speeds = compute_frame_speeds(motion, frame_ends_s, front_end.frame_s)
    step_ends_s = front_end.compute_step_ends_s(len(energies))
    return SegmentFeatures(front_end, motion, powers, frame_ends_s, speeds, energies, step_ends_s)
