"""Principal component analysis and the component count criteria."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.position.training.pca import Pca, fit_pca


@given(st.integers(0, 2**32), st.integers(2, 8))
def test_components_are_uncorrelated_and_agree_with_the_svd(seed, sensor_count):
    rng = np.random.default_rng(seed)
    sources = rng.normal(size=(200, sensor_count))
    readings = sources @ rng.normal(size=(sensor_count, sensor_count)) + 5
    pca = fit_pca(readings)
    singular = np.linalg.svd(readings - readings.mean(axis=0), compute_uv=False)
    covariance = np.cov(pca.project_readings(readings, sensor_count).T, bias=True)
    np.testing.assert_allclose(covariance, np.diag(singular**2 / 200), atol=1e-9)


def test_standardising_makes_a_sensors_scale_irrelevant():
    rng = np.random.default_rng(0)
    readings = rng.normal(size=(200, 3)) @ rng.normal(size=(3, 3))
    scaled = readings * [1, 1000, 1]
    np.testing.assert_allclose(
        fit_pca(scaled, True).variance_ratios, fit_pca(readings, True).variance_ratios
    )
    assert fit_pca(scaled).variance_ratios[0] > 0.999


def test_the_number_of_components_follows_the_variance_or_the_knee():
    pca = Pca(np.zeros(6), np.eye(6), np.array([50, 40, 4, 3, 2, 1.0]))
    assert [pca.count_by_variance(fraction) for fraction in (0.4, 0.89, 0.95, 1)] == [1, 2, 4, 6]
    assert pca.count_by_scree() == 3
