"""Principal component analysis, with variance and scree criteria for the component count."""

from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray


@dataclass(frozen=True, slots=True)
class Pca:
    mean: FloatArray
    axes: FloatArray
    """One column per component, by decreasing variance. Includes any standardisation."""
    variances: FloatArray

    @property
    def variance_ratios(self) -> FloatArray:
        return np.asarray(self.variances / self.variances.sum())

    def project_readings(self, readings: FloatArray, component_count: int) -> FloatArray:
        return (readings - self.mean) @ self.axes[:, :component_count]

    def count_by_variance(self, fraction: float) -> int:
        """Return the minimum number of components that explain `fraction` of the variance."""
        last_index = int(np.searchsorted(np.cumsum(self.variance_ratios), fraction))
        return min(last_index + 1, len(self.variances))

    def count_by_scree(self) -> int:
        """Return the knee of the scree plot: the point farthest below its chord."""
        ratios = self.variance_ratios
        chord = np.linspace(ratios[0], ratios[-1], len(ratios))
        return int(np.argmax(chord - ratios)) + 1


def fit_pca(readings: FloatArray, standardise: bool = False) -> Pca:
    mean = readings.mean(axis=0)
    std = readings.std(axis=0) if standardise else np.ones_like(mean)
    std = np.where(std > 0, std, 1.0)
    scaled = (readings - mean) / std
    variances, axes = np.linalg.eigh(scaled.T @ scaled / len(scaled))
    variances, axes = np.maximum(variances[::-1], 0), axes[:, ::-1]
    # An eigenvector's sign is arbitrary. Normalise it, so that the same data give the same model.
    axes = axes * np.sign(axes[np.abs(axes).argmax(axis=0), np.arange(len(mean))])
    return Pca(mean, axes / std[:, None], variances)
