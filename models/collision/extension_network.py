"""The extension neural network: a matter-element model trained on its misclassifications."""

from dataclasses import dataclass, replace

import numpy as np

from models.arrays import FloatArray, IntArray

LEARNING_RATE = 0.01
EPOCHS = 30
NORMAL_PASS_FRACTION = 0.97
_MIN_HALF_WIDTH = 1e-9


@dataclass(frozen=True, slots=True)
class ExtensionNetwork:
    """For each class, the interval in which each feature should lie. Class 0 is normal."""

    lower: FloatArray
    upper: FloatArray
    normal_offset: float = 0.0

    def compute_distances(self, features: FloatArray) -> FloatArray:
        """Return the extension distance from each row to each class: the paper's equation 6."""
        half_widths = np.maximum((self.upper - self.lower) / 2, _MIN_HALF_WIDTH)
        centres = (self.upper + self.lower) / 2
        return np.asarray((np.abs(features[:, None] - centres) / half_widths).sum(axis=2))

    def classify_features(self, features: FloatArray) -> tuple[IntArray, FloatArray]:
        """Return each row's nearest class, and a score that exceeds 1 for a collision."""
        distances = self.compute_distances(features)
        normal = distances[:, 0] + self.normal_offset
        nearest = distances[:, 1:].min(axis=1)
        classes = np.where(normal <= nearest, 0, 1 + distances[:, 1:].argmin(axis=1))
        return classes, np.exp(np.clip((normal - nearest) / features.shape[1], -50, 50))


def train_network(
    features: FloatArray,
    classes: IntArray,
    normal_pass_fraction: float | None = NORMAL_PASS_FRACTION,
) -> ExtensionNetwork:
    """Train by Wang and Hung's update rule, which the paper cites but does not state."""
    groups = [features[classes == label] for label in range(classes.max() + 1)]
    lower = np.array([group.min(axis=0) for group in groups])
    upper = np.array([group.max(axis=0) for group in groups])
    centres = (upper + lower) / 2
    half_widths = np.maximum((upper - lower) / 2, _MIN_HALF_WIDTH)
    best = ExtensionNetwork(lower, upper)
    rng = np.random.default_rng(0)

    def count_correct(network: ExtensionNetwork) -> int:
        return int((network.classify_features(features)[0] == classes).sum())

    for _ in range(EPOCHS):
        for row in rng.permutation(len(features)):
            errors, actual = features[row] - centres, classes[row]
            predicted = (np.abs(errors) / half_widths).sum(axis=1).argmin()
            if predicted != actual:
                centres[actual] += LEARNING_RATE * errors[actual]
                centres[predicted] -= LEARNING_RATE * errors[predicted]
        candidate = ExtensionNetwork(centres - half_widths, centres + half_widths)
        best = max(best, candidate, key=count_correct)
    if normal_pass_fraction is None:
        return best
    # The paper's 97% accuracy on normal windows is an operating point, so the offset sets it.
    distances = best.compute_distances(groups[0])
    margins = distances[:, 0] - distances[:, 1:].min(axis=1)
    return replace(best, normal_offset=-float(np.quantile(margins, normal_pass_fraction)))
