"""Operations on per-frame band levels, shared by training and detection."""

import numpy as np

from models.arrays import BoolArray, FloatArray
from models.collision.motion import detect_jerk_transients

RINGDOWN_TAIL_S = 0.005
# Coarse set-points have an acceleration edge in every frame, which must not disable rubbing
# detection. A start or a stop restarts this count, because it does cause a ring-down.
_MAX_EDGE_FRAMES = 10
EXTRAPOLATION_WEIGHTS = np.array([0.1, 0.14, 0.18, 0.22, 0.26])


def find_transient_frames(
    motion: FloatArray, end_s: FloatArray, frame_s: float, hold_s: float
) -> BoolArray:
    """Return a mask of the frames that contain the ring-down of a commanded jerk transient."""
    return np.asarray(_find_transients_by_type(motion, end_s, frame_s, hold_s).any(axis=0))


def _find_transients_by_type(
    motion: FloatArray, end_s: FloatArray, frame_s: float, hold_s: float
) -> BoolArray:
    transients = detect_jerk_transients(
        motion, end_s - (frame_s + hold_s - RINGDOWN_TAIL_S), end_s - RINGDOWN_TAIL_S
    )
    return np.asarray(transients.any(axis=2))


def find_masked_frames(
    motion: FloatArray, end_s: FloatArray, frame_s: float, hold_s: float, run_length: int
) -> tuple[BoolArray, int]:
    """Return a mask of the frames that rubbing detection ignores, and the new `run_length`.

    `run_length` is the number of consecutive transient frames since the latest reversal.
    """
    edges, reversals = _find_transients_by_type(motion, end_s, frame_s, hold_s).tolist()
    mask = []
    for has_edge, has_reversal in zip(edges, reversals, strict=True):
        run_length = 1 if has_reversal else run_length + 1 if has_edge else 0
        mask.append(0 < run_length <= _MAX_EDGE_FRAMES)
    return np.array(mask, bool), run_length


def extrapolate_masked_frames(levels: FloatArray, mask: BoolArray) -> None:
    """Replace the masked frames at the end of `levels` by a mean of their predecessors."""
    for row in (np.flatnonzero(mask) + len(levels) - len(mask)).tolist():
        levels[row] = EXTRAPOLATION_WEIGHTS @ levels[row - len(EXTRAPOLATION_WEIGHTS) : row]


def estimate_steps(levels: FloatArray, step_weights: FloatArray) -> FloatArray:
    """Correlate `levels` with each row of `step_weights`. Indexed by span, frame and band."""
    if len(levels) == step_weights.shape[1]:
        return (step_weights @ levels)[:, None]
    recent = np.lib.stride_tricks.sliding_window_view(levels, step_weights.shape[1], axis=0)
    return np.asarray((recent @ step_weights.T).transpose(2, 0, 1))


def compute_ringdown_shape(excess_powers: FloatArray) -> FloatArray:
    """Return the excess band amplitudes of an impact's first three frames, as a unit vector."""
    amplitudes = np.sqrt(np.maximum(excess_powers[:3].sum(axis=0), 0))
    return np.asarray(amplitudes / max(float(np.linalg.norm(amplitudes)), 1e-30))
