"""The control law's settings. Each field with a `SubIndex` is also an entry of object 0x2000."""

from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Le


@dataclass(frozen=True)
class SubIndex:
    """A sub-index of 0x2000. Masters and stored parameters depend on it, so it never changes."""

    number: int


@dataclass(frozen=True, slots=True)
class ControlSettings:
    """The gains of the control law. The defaults are low; `tune` computes values for the stage."""

    kp_n_per_mm: Annotated[float, Ge(0), Le(1e4), SubIndex(1)] = 1.5
    """Proportional gain."""
    ki_n_per_mm_s: Annotated[float, Ge(0), Le(1e7), SubIndex(2)] = 5.0
    """Integral gain."""
    kd_n_s_per_mm: Annotated[float, Ge(0), Le(100), SubIndex(3)] = 0.02
    """Derivative gain."""
    derivative_filter_hz: Annotated[float, Ge(1), Le(1e4), SubIndex(4)] = 200.0
    """The cutoff frequency of the derivative term's low-pass filter."""
    mass_kg: Annotated[float, Ge(0), Le(1e4), SubIndex(5)] = 0.0
    """The moving mass, for feed-forward, the disturbance observer and the state estimator."""
    viscous_n_s_per_m: Annotated[float, Ge(0), Le(1e5), SubIndex(6)] = 0.0
    """The viscous friction coefficient, for velocity feed-forward."""
    friction_n: Annotated[float, Ge(0), Le(1e5), SubIndex(7)] = 0.0
    """The Coulomb friction force, for feed-forward."""
    presliding_mm: Annotated[float, Ge(1e-4), Le(10), SubIndex(8)] = 0.01
    """The distance over which Coulomb friction builds up after a reversal."""
    dither_mm_s: Annotated[float, Ge(0), Le(100), SubIndex(20)] = 0.0
    """The rms velocity of noise-induced vibration. Below about this speed, friction relaxes."""
    catch_up_per_s: Annotated[float, Ge(0), Le(1e3), SubIndex(21)] = 0.0
    """The rate at which friction feed-forward removes a position error during presliding."""
    cable_n_per_m: Annotated[float, Ge(-1e6), Le(1e6), SubIndex(9)] = 0.0
    """The stiffness of cables and springs, for feed-forward."""
    cable_rest_mm: Annotated[float, Ge(-1e5), Le(1e5), SubIndex(10)] = 0.0
    """The position at which the cable force is zero."""
    load_n: Annotated[float, Ge(-1e5), Le(1e5), SubIndex(11)] = 0.0
    """A constant external force, positive towards higher positions, for feed-forward."""
    delay_s: Annotated[float, Ge(0), Le(0.1), SubIndex(12)] = 0.0
    """The delay from a tick until its force takes effect. Feed-forward looks this far ahead."""
    disturbance_hz: Annotated[float, Ge(0), Le(1e3), SubIndex(13)] = 0.0
    """The bandwidth of the disturbance observer. It requires a non-zero `mass_kg`."""
    notch1_hz: Annotated[float, Ge(5), Le(5e3), SubIndex(14)] = 100.0
    """The centre frequency of the first notch filter."""
    notch1_width: Annotated[float, Ge(0.01), Le(1), SubIndex(15)] = 0.5
    """The damping ratio of the notch's poles: about half its bandwidth divided by its frequency."""
    notch1_depth: Annotated[float, Ge(0), Le(1), SubIndex(16)] = 0.0
    """The fraction of the gain that the notch removes at its centre frequency; 0 disables it."""
    notch2_hz: Annotated[float, Ge(5), Le(5e3), SubIndex(17)] = 200.0
    """The centre frequency of the second notch filter."""
    notch2_width: Annotated[float, Ge(0.01), Le(1), SubIndex(18)] = 0.5
    """The damping ratio of the notch's poles: about half its bandwidth divided by its frequency."""
    notch2_depth: Annotated[float, Ge(0), Le(1), SubIndex(19)] = 0.0
    """The fraction of the gain that the notch removes at its centre frequency; 0 disables it."""
    holding_brake: bool = False
    """The drive engages a brake whenever it disables, so `tune` accepts a load above friction."""

    @property
    def notches(self) -> tuple[tuple[float, float, float], ...]:
        """The centre frequency, width and depth of each notch filter with a non-zero depth."""
        all_notches = (
            (self.notch1_hz, self.notch1_width, self.notch1_depth),
            (self.notch2_hz, self.notch2_width, self.notch2_depth),
        )
        return tuple(notch for notch in all_notches if notch[2])
