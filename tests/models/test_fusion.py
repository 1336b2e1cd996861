"""The covariance and information forms of the Kalman update."""

import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from models.fusion import compute_kalman_update, compute_posterior_covariance


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 5))
def test_the_kalman_update_agrees_with_the_information_form(seed, state_count, reading_count):
    rng = np.random.default_rng(seed)
    root = rng.normal(size=(state_count, state_count))
    prior = root @ root.T + np.eye(state_count)
    jacobian = rng.normal(size=(reading_count, state_count))
    noise = np.diag(rng.uniform(0.1, 2, reading_count))
    gain, posterior = compute_kalman_update(prior, jacobian, noise)
    expected = np.linalg.inv(np.linalg.inv(prior) + jacobian.T @ np.linalg.inv(noise) @ jacobian)
    np.testing.assert_allclose(posterior, expected, atol=1e-9)
    np.testing.assert_allclose(gain, expected @ jacobian.T @ np.linalg.inv(noise), atol=1e-9)


@given(st.integers(0, 2**32), st.integers(1, 5), st.integers(1, 9))
def test_both_posterior_forms_agree_for_a_singular_prior(seed, state_count, reading_count):
    rng = np.random.default_rng(seed)
    prior = np.diag(np.append(0, rng.uniform(0.1, 2, state_count)))
    jacobian = rng.normal(size=(reading_count, state_count + 1))
    variances = rng.uniform(0.1, 2, reading_count)
    _, expected = compute_kalman_update(prior, jacobian, np.diag(variances))
    actual = compute_posterior_covariance(prior, jacobian.T @ (jacobian / variances[:, None]))
    np.testing.assert_allclose(actual, expected, atol=1e-9)
