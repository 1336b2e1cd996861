"""The air under the ultrasonic array: a slow temperature cycle, drifting fields and hot spots."""

import math
from dataclasses import dataclass
from typing import Annotated

import numpy as np
from annotated_types import Ge, Gt, Le
from numpy.typing import NDArray

Grid = NDArray[np.float64]

_CYCLE_AMPLITUDE_K, _CYCLE_PERIOD_S = 3.0, 1800.0
_FIELD_TIME_S = 300.0
_VAPOUR_MEAN, _VAPOUR_RMS = 0.015, 0.003
_TOGGLE_TIME_S = 90.0
_LOCAL_TIME_S = 30.0


def compute_sound_speed_m_s(temperature_c: Grid, vapour_fraction: Grid) -> Grid:
    return 331.4 * np.sqrt(1 + temperature_c / 273.15) * (1 + 0.16 * vapour_fraction)


@dataclass(frozen=True, slots=True)
class AirSettings:
    """The simulated air. The defaults are the workshop scenario's."""

    pitch_m: Annotated[float, Gt(0)] = 1.0
    """Distance between neighbouring sensors."""
    mean_c: Annotated[float, Ge(-40), Le(80)] = 26.0
    """Mean temperature."""
    field_k: Annotated[float, Ge(0), Le(20)] = 1.5
    """Amplitude of the drifting temperature field, rms."""
    correlation_m: Annotated[float, Gt(0)] = 4.0
    """Correlation length of the temperature field."""
    hot_spots: Annotated[int, Ge(0), Le(1000)] = 3
    """Number of hot spots, such as heaters or doors, that switch on and off at random."""
    hot_spot_k: Annotated[float, Ge(-40), Le(40)] = 8.0
    """Temperature rise at the centre of a hot spot."""
    hot_spot_width_m: Annotated[float, Gt(0)] = 2.0
    """Gaussian width (standard deviation) of a hot spot."""
    hot_spot_lag_s: Annotated[float, Gt(0)] = 20.0
    """Time constant of a hot spot."""
    flicker_k: Annotated[float, Ge(0), Le(20)] = 0.05
    """White temperature noise of each sensor's own path, rms."""
    local_k: Annotated[float, Ge(0), Le(20)] = 0.0
    """Slow temperature noise of each sensor's own path, rms. Independent between sensors."""


class GaussianFieldSampler:
    """Draws fields of unit variance whose correlation falls as a Gaussian of distance."""

    def __init__(self, shape: tuple[int, int], correlation_nodes: float) -> None:
        self._shape = shape
        self._covariance_roots = []
        for count in shape:
            distances = np.subtract.outer(np.arange(count), np.arange(count)) / correlation_nodes
            eigenvalues, eigenvectors = np.linalg.eigh(np.exp(-(distances**2) / 2))
            # The symmetric root does not depend on the signs that LAPACK gives the eigenvectors.
            root = eigenvectors * np.sqrt(eigenvalues.clip(0)) @ eigenvectors.T
            self._covariance_roots.append(root)

    def sample_fields(self, rng: np.random.Generator, count: int) -> Grid:
        white_noise = rng.standard_normal((count, *self._shape))
        fields: Grid = self._covariance_roots[0] @ white_noise @ self._covariance_roots[1]
        return fields


def _step_gauss_markov(value: Grid, noise: Grid, time_constants: float) -> Grid:
    """Advance a unit-variance Gauss-Markov process by `time_constants`, a step divided by tau."""
    decay = math.exp(-time_constants)
    return decay * value + math.sqrt(1 - decay**2) * noise


class AirModel:
    def __init__(
        self, settings: AirSettings, shape: tuple[int, int], rng: np.random.Generator
    ) -> None:
        self._settings, self._shape, self._rng = settings, shape, rng
        self.field_sampler = GaussianFieldSampler(shape, settings.correlation_m / settings.pitch_m)
        self._fields = self.field_sampler.sample_fields(rng, 2)
        self._local_noise = rng.standard_normal(shape)
        self._phase = rng.uniform(0, 2 * math.pi)
        centres = rng.random((2, settings.hot_spots, 1, 1))
        squared_distances = sum(
            (axis - centre * (count - 1)) ** 2
            for axis, centre, count in zip(np.indices(shape), centres, shape, strict=True)
        )
        width = settings.hot_spot_width_m / settings.pitch_m
        profiles_k = settings.hot_spot_k * np.exp(-squared_distances / (2 * width**2))
        self._hot_spot_profiles_k = np.moveaxis(profiles_k, 0, -1)
        self._hot_spot_active = rng.random(settings.hot_spots) < 0.5
        self._hot_spot_levels = self._hot_spot_active.astype(float)
        self.temperature_offset_k: Grid | float = 0.0
        """Fault injection: a temperature offset, such as a draught."""

    def advance_time(self, step_s: float) -> Grid:
        """Advance by `step_s`, and return the speed of sound under each sensor in m/s."""
        settings, rng = self._settings, self._rng
        self._phase += 2 * math.pi * step_s / _CYCLE_PERIOD_S
        field_noise = self.field_sampler.sample_fields(rng, 2)
        self._fields = _step_gauss_markov(self._fields, field_noise, step_s / _FIELD_TIME_S)
        local, flicker = rng.standard_normal((2, *self._shape))
        self._local_noise = _step_gauss_markov(self._local_noise, local, step_s / _LOCAL_TIME_S)
        self._hot_spot_active ^= rng.random(settings.hot_spots) < step_s / _TOGGLE_TIME_S
        lag_gain = -math.expm1(-step_s / settings.hot_spot_lag_s)
        self._hot_spot_levels += (self._hot_spot_active - self._hot_spot_levels) * lag_gain
        temperature_c = (
            settings.mean_c
            + _CYCLE_AMPLITUDE_K * math.sin(self._phase)
            + self.temperature_offset_k
            + settings.field_k * self._fields[0]
            + self._hot_spot_profiles_k @ self._hot_spot_levels
            + settings.local_k * self._local_noise
            + settings.flicker_k * flicker
        )
        return compute_sound_speed_m_s(temperature_c, _VAPOUR_MEAN + _VAPOUR_RMS * self._fields[1])
