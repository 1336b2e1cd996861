"""Fits the Gaussian mixtures of the window classifier."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy import special

from models.arrays import FloatArray
from models.collision.model import GaussianMixture
from models.collision.statistics import (
    compute_whitener,
)
from models.collision.window_classifier import (
    compute_component_log_densities,
)

_SEVERITIES = np.linspace(0, 1.2, 25)
_EM_ITERATIONS = 25
# A lower bound on each band's standard deviation, in log amplitude.
_MIN_LEVEL_STD = 0.02
# The weight of a uniform prior over severity, which is larger if there are few collisions.
_PRIOR_FRACTION_RANGE = (0.05, 0.5)
_PRIOR_SEGMENT_COUNT = 3
# The next three are in standard deviations of the normal class. The prior's lowest severity:
_MIN_PRIOR_SIGMAS = 2.2
# A larger change of severity between windows counts as a separate collision.
_SEVERITY_STEP_SIGMAS = 4.5
# A window of a collision segment that is closer to normal than this precedes the collision.
_LEAD_IN_SIGMAS = 1.2
GAIN_INVARIANT_STD = 10.0
GAIN_SENSITIVE_STD = 0.05


def fit_mixtures(
    groups: Sequence[FloatArray], segment_counts: Sequence[int], gain_std: float
) -> tuple[GaussianMixture, ...]:
    """Fit one mixture to each of `groups`, of which the first is normal.

    A collision is modelled as the normal class shifted along one direction by an unknown severity.
    `gain_std` is the standard deviation of a log gain that is common to all bands.
    """
    normal, collisions = groups[0], groups[1:]
    band_count, centre = normal.shape[1], normal.mean(axis=0)
    regularizer = _MIN_LEVEL_STD**2 * np.eye(band_count) + gain_std**2
    counts = np.array([len(group) for group in groups])
    scatters = [(normal - centre).T @ (normal - centre)]

    def estimate_covariance(scatter: FloatArray, count: float) -> FloatArray:
        # Correlations are unreliable for a small `count`, so shrink towards the diagonal.
        sample_weight = count / (count + band_count)
        shrunk = sample_weight * scatter + (1 - sample_weight) * np.diag(np.diag(scatter))
        return np.asarray(shrunk / max(count - 1, 1))

    whitener = compute_whitener(estimate_covariance(scatters[0], counts[0]) + regularizer)
    collision_mixtures = []
    for group, segment_count in zip(collisions, segment_counts, strict=True):
        mixture, scatter = _fit_severity_mixture(group, segment_count, centre, whitener)
        collision_mixtures.append(mixture)
        scatters.append(scatter)
    if gain_std >= GAIN_INVARIANT_STD:
        projection = np.eye(band_count) - 1 / band_count
        scatters = [projection @ scatter @ projection for scatter in scatters]
    pooled = estimate_covariance(np.sum(scatters, axis=0), counts.sum()) + regularizer
    # Blend in the normal scatter, so that a class with few windows is not nearly singular.
    class_covariances = [
        estimate_covariance(scatter + scatters[0] * band_count / counts[0], count + band_count)
        + regularizer
        for scatter, count in zip(scatters, counts, strict=True)
    ]
    likelihood_gain = counts @ [
        np.linalg.slogdet(pooled)[1] - np.linalg.slogdet(covariance)[1]
        for covariance in class_covariances
    ]
    parameter_count = len(collisions) * band_count * (band_count + 1) / 2
    # Use a covariance for each class only if the Bayesian information criterion favours it.
    covariances = [pooled] * len(class_covariances)
    if likelihood_gain > parameter_count * np.log(counts.sum()):
        covariances = class_covariances
    mixtures = [GaussianMixture(centre[None], np.zeros(1), whitener), *collision_mixtures]
    return tuple(
        replace(mixture, whitener=compute_whitener(covariance))
        for mixture, covariance in zip(mixtures, covariances, strict=True)
    )


def _fit_severity_mixture(
    group: FloatArray, segment_count: int, centre: FloatArray, whitener: FloatArray
) -> tuple[GaussianMixture, FloatArray]:
    """Fit a direction and severity weights by EM. Return the mixture and its scatter matrix."""
    offsets = group - centre
    mean = offsets.mean(axis=0) + 1e-9
    relative_severities = offsets @ whitener @ (mean @ whitener) / np.square(mean @ whitener).sum()
    direction = mean * max(np.quantile(relative_severities, 0.97), 1)
    weights = np.full(len(_SEVERITIES), 1 / len(_SEVERITIES))
    for _ in range(_EM_ITERATIONS):
        means = np.outer(_SEVERITIES, direction)
        mixture = GaussianMixture(means, np.log(weights + 1e-12), whitener)
        log_densities = compute_component_log_densities(mixture, offsets)
        responsibilities = special.softmax(log_densities, axis=1)
        weights = responsibilities.mean(axis=0)
        severity_power = max(responsibilities.sum(axis=0) @ _SEVERITIES**2, 1e-9)
        direction = responsibilities @ _SEVERITIES @ offsets / severity_power
    residuals = offsets[:, None, :] - np.outer(_SEVERITIES, direction)
    scatter = np.einsum("wk,wki,wkj->ij", responsibilities, residuals, residuals)
    whitened_direction = direction @ whitener
    direction_length = float(np.linalg.norm(whitened_direction))
    distances = _SEVERITIES * direction_length
    significant = distances >= min(_LEAD_IN_SIGMAS, distances[-1])
    weights = weights[significant] / max(weights[significant].sum(), 1e-12)
    min_prior_distance = min(max(_MIN_PRIOR_SIGMAS, distances[-1] / 8), distances[-1])
    prior_mask = distances[significant] >= min_prior_distance
    # One long segment may contain several collisions of different severity.
    projections = offsets @ whitener @ whitened_direction / max(direction_length, 1e-9)
    severity_step_count = int((np.abs(np.diff(projections)) > _SEVERITY_STEP_SIGMAS).sum())
    event_count = max(segment_count, severity_step_count)
    prior_fraction = _PRIOR_SEGMENT_COUNT / (_PRIOR_SEGMENT_COUNT + event_count)
    prior_fraction = np.clip(prior_fraction, *_PRIOR_FRACTION_RANGE)
    weights = (1 - prior_fraction) * weights + prior_fraction * prior_mask / prior_mask.sum()
    centres = centre + np.outer(_SEVERITIES[significant], direction)
    return GaussianMixture(centres, np.log(weights + 1e-12), whitener), scatter
