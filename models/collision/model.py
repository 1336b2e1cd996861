"""The trained parameters of the default method."""

from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray, IntArray
from models.collision.frontend import BandLayout
from models.collision.motion import BandAmplitudeModel


@dataclass(frozen=True, slots=True)
class ImpactModel:
    threshold: float
    """The ring-down energy that raises an alarm when no jerk transient is commanded."""
    transient_margins: FloatArray
    """For each transient type, the amount that it adds to the square root of `threshold`."""
    hold_s: float
    """How long the margins apply after a transient."""

    def compute_thresholds(self, transient_counts: IntArray) -> FloatArray:
        """Return the energy threshold at each step. `transient_counts` is by type and step."""
        margins = self.transient_margins @ transient_counts
        return np.asarray((np.sqrt(self.threshold) + margins) ** 2)


@dataclass(frozen=True, slots=True)
class RubbingModel:
    """Detects step changes in the log amplitude of the bands, over several time spans."""

    level_limits: FloatArray
    step_weights: FloatArray
    """For each span, the weights of the latest frames that estimate a step."""
    whiteners: FloatArray
    """For each span, the matrix that gives those estimates unit covariance in normal operation."""
    distance_threshold: float
    """The alarm threshold on the Mahalanobis length of a step in any direction."""
    signatures: FloatArray
    """The direction of the step for each labelled axis."""
    signature_threshold: float
    ringdown_shapes: FloatArray
    """Each axis's mean band amplitudes at an impact. Empty unless each axis had two impacts."""
    ringdown_shape_std: float


@dataclass(frozen=True, slots=True)
class GaussianMixture:
    """The window levels of one label: one component for each severity, with a shared covariance."""

    means: FloatArray
    log_weights: FloatArray
    whitener: FloatArray


@dataclass(frozen=True, slots=True)
class WindowModel:
    frame_weights: FloatArray
    mixtures: tuple[GaussianMixture, ...]
    """The normal class first, then one for each axis."""
    distance_threshold: float
    """A window at a greater Mahalanobis distance from the normal class is a collision."""
    crest_threshold: float
    """A window with a greater ratio of peak to median ring-down energy is a collision."""


@dataclass(frozen=True, slots=True)
class CollisionModel:
    layout: BandLayout
    amplitude_model: BandAmplitudeModel
    axis_labels: tuple[str, ...]
    """The collision labels in the training data."""
    impact: ImpactModel
    rubbing: RubbingModel
    window_model: WindowModel
    false_alarms_per_hour: float
    """The false alarm rate for which the thresholds were set."""

    @property
    def rate_hz(self) -> float:
        return self.layout.rate_hz

    @property
    def channel_count(self) -> int:
        return self.layout.channel_count

    @property
    def motion_axis_count(self) -> int:
        """The number of commanded velocities that the model requires."""
        return len(self.amplitude_model.knots)
