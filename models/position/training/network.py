"""A network with one layer of sigmoids, fitted by Levenberg-Marquardt."""

import itertools
from dataclasses import dataclass

import numpy as np
from scipy.special import expit

from models.arrays import FloatArray
from models.position.training.least_squares import iterate_levenberg_marquardt

_EARLY_STOPPING_STEPS = 30


@dataclass(frozen=True, slots=True)
class SigmoidNetwork:
    hidden_weights: FloatArray
    """Shape: (inputs, nodes)."""
    hidden_biases: FloatArray
    output_weights: FloatArray
    output_bias: float

    def predict_outputs(self, inputs: FloatArray) -> FloatArray:
        hidden = expit(inputs @ self.hidden_weights + self.hidden_biases)
        return np.asarray(hidden @ self.output_weights + self.output_bias)

    def compute_rmse(self, inputs: FloatArray, targets: FloatArray) -> float:
        return float(np.sqrt(np.mean((self.predict_outputs(inputs) - targets) ** 2)))


def fit_network(
    training: tuple[FloatArray, FloatArray],
    validation: tuple[FloatArray, FloatArray],
    node_count: int,
    rng: np.random.Generator,
    max_steps: int = 300,
) -> SigmoidNetwork:
    """Fit `training` (inputs, targets), and return the iterate with the lowest validation RMSE."""
    inputs, targets = training
    # One scale for all inputs, because scaling up the weak components would amplify their noise.
    input_mean, scale = inputs.mean(axis=0), inputs.std(axis=0).max()
    target_mean, target_std = targets.mean(), targets.std()
    padded = np.column_stack([(inputs - input_mean) / scale, np.ones(len(inputs))])
    scaled_targets = (targets - target_mean) / target_std
    split_index = padded.shape[1] * node_count

    def compute_activations(parameters: FloatArray) -> FloatArray:
        return np.asarray(expit(padded @ parameters[:split_index].reshape(-1, node_count)))

    def compute_residuals(parameters: FloatArray) -> FloatArray:
        outputs = compute_activations(parameters) @ parameters[split_index:-1] + parameters[-1]
        return np.asarray(outputs - scaled_targets)

    slopes = np.ones((split_index + node_count + 1, len(inputs)))

    def compute_jacobian(parameters: FloatArray) -> FloatArray:
        hidden = np.ascontiguousarray(compute_activations(parameters).T)
        inner = hidden * (1 - hidden) * parameters[split_index:-1, None]
        input_slopes = slopes[:split_index].reshape(-1, node_count, len(inputs))
        np.multiply(padded.T[:, None, :], inner, out=input_slopes)
        slopes[split_index:-1] = hidden
        return slopes.T

    def build_network(parameters: FloatArray) -> SigmoidNetwork:
        first_layer = parameters[:split_index].reshape(-1, node_count)
        weights = first_layer[:-1] / scale
        outputs = parameters[split_index:] * target_std
        biases = first_layer[-1] - input_mean @ weights
        return SigmoidNetwork(weights, biases, outputs[:-1], outputs[-1] + target_mean)

    # Initialise each sigmoid with its midpoint on a random sample.
    directions = rng.normal(0, 1, (inputs.shape[1], node_count))
    anchors = padded[rng.integers(len(padded), size=node_count), :-1]
    biases = -np.sum(anchors * directions.T, axis=1)
    start = np.concatenate([directions.ravel(), biases, rng.normal(0, 0.1, node_count + 1)])
    best, best_rmse, best_step = build_network(start), np.inf, 0
    iterates = iterate_levenberg_marquardt(compute_residuals, compute_jacobian, start)
    for step, (parameters, _) in enumerate(itertools.islice(iterates, max_steps)):
        network = build_network(parameters)
        rmse = network.compute_rmse(*validation)
        if rmse < best_rmse:
            best, best_rmse, best_step = network, rmse, step
        elif step - best_step > _EARLY_STOPPING_STEPS:
            break
    return best
