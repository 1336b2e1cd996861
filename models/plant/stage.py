"""The stage's mechanics, integrated lazily when its state is read or its force is set."""

import math
from dataclasses import dataclass
from typing import Annotated

from annotated_types import Ge, Gt, Le

from models.plant.clock import PlantClock

# Well below the shortest natural period in the model: a light stage against a hard stop.
_STEP_NS = 125_000
_STOP_N_PER_M = 1e6
_STOP_DAMPING = 0.3


@dataclass(frozen=True, slots=True)
class StageSettings:
    """The simulated stage. The defaults are the reference rig's."""

    mass_kg: Annotated[float, Ge(0.05)] = 0.5
    """The moving mass."""
    friction_n: Annotated[float, Ge(0)] = 0.4
    """Coulomb friction, by Dahl's model."""
    presliding_mm: Annotated[float, Gt(0)] = 0.01
    """The travel over which friction builds up."""
    viscous_n_s_per_m: Annotated[float, Ge(0)] = 2.0
    """Viscous friction."""
    cable_n_per_m: Annotated[float, Ge(0)] = 20.0
    """The cable's stiffness."""
    cable_rest_mm: float = 6.0
    """The position at which the cable force is zero."""
    load_n: float = 0.0
    """A constant force, such as weight."""
    low_stop_mm: float = -1.0
    """The lower hard stop."""
    high_stop_mm: float = 13.0
    """The upper hard stop."""
    start_mm: float = 6.0
    """The initial position."""
    current_loop_hz: Annotated[float, Gt(0)] = 1000.0
    """The bandwidth of the drive's current loop, and so of the motor's force."""
    resonance_hz: Annotated[float, Gt(0), Le(500)] | None = None
    """The frequency of a resonance between the motor and the magnet."""
    resonance_damping: Annotated[float, Gt(0)] = 0.03
    """The damping ratio of the resonance."""

    def __post_init__(self) -> None:
        if not self.low_stop_mm <= self.start_mm <= self.high_stop_mm:
            raise ValueError("start_mm lies outside the hard stops. Put it between them.")


@dataclass(frozen=True, slots=True)
class Obstacle:
    position_mm: float
    side: int = 1
    """1 if it blocks higher positions, and -1 if lower ones."""
    stiffness_n_per_m: float = 2e4


class StagePlant:
    """Positions are the motor's, in metres, unless a name states otherwise."""

    def __init__(self, settings: StageSettings, clock: PlantClock) -> None:
        self.settings = settings
        self.obstacle: Obstacle | None = None
        self.disturbance_n = 0.0
        """An external force, such as a hand. Call `advance_time` before changing it."""
        self.motor_n = 0.0
        self.contact_n = 0.0
        """The force from an obstacle or a hard stop."""
        self.hit_hard_stop = False
        self._clock = clock
        self._time_ns = clock.time_ns
        self._commanded_n = self._friction_n = 0.0
        self.set_position(settings.start_mm)

    def set_position(self, position_mm: float) -> None:
        """Set the position, with zero velocity."""
        self._time_ns = self._clock.time_ns
        self._position = self._magnet_position = position_mm * 1e-3
        self._velocity = self._magnet_velocity = 0.0

    def set_force(self, force_n: float) -> None:
        self.advance_time()
        self._commanded_n = force_n

    @property
    def mass_kg(self) -> float:
        return self.settings.mass_kg

    @property
    def position_mm(self) -> float:
        """The magnet's true position, which is the controlled variable."""
        elapsed_ns = self._clock.time_ns - self._time_ns
        if elapsed_ns > _STEP_NS:
            self.advance_time()
            elapsed_ns = 0
        return 1e3 * self._magnet_position + 1e-6 * self._magnet_velocity * elapsed_ns

    @property
    def motor_mm(self) -> float:
        self.advance_time()
        return 1e3 * self._position

    @property
    def velocity_mm_s(self) -> float:
        self.advance_time()
        return 1e3 * self._velocity

    def advance_time(self) -> None:
        elapsed_ns = self._clock.time_ns - self._time_ns
        if elapsed_ns <= 0:
            return
        self._time_ns += elapsed_ns
        settings = self.settings
        step_count = -(-elapsed_ns // _STEP_NS)
        dt = elapsed_ns * 1e-9 / step_count
        lag = 2 * math.pi * settings.current_loop_hz * dt
        decay = math.exp(-lag)
        mean_decay = (1 - decay) / lag
        low, high = self._get_free_range()
        cable_preload_n = settings.cable_n_per_m * settings.cable_rest_mm * 1e-3
        constant_n = settings.load_n + self.disturbance_n + cable_preload_n
        x, v = self._position, self._velocity
        friction_n, commanded_n = self._friction_n, self._commanded_n
        force_lag_n = self.motor_n - commanded_n
        for _ in range(step_count):
            # Leapfrog: every force is evaluated at the middle of the step.
            travel = v * dt / 2
            x += travel
            friction_n = self._integrate_friction(friction_n, travel)
            self.contact_n = 0.0 if low <= x <= high else self._compute_contact_force_n(x, v)
            motor_n = commanded_n + force_lag_n * mean_decay
            force_n = motor_n + constant_n + self.contact_n - friction_n
            force_n = force_n - settings.viscous_n_s_per_m * v - settings.cable_n_per_m * x
            v += dt * force_n / settings.mass_kg
            if settings.resonance_hz:
                self._integrate_resonance(x, 2 * math.pi * settings.resonance_hz, dt)
            travel = v * dt / 2
            x += travel
            friction_n = self._integrate_friction(friction_n, travel)
            force_lag_n *= decay
        self._position, self._velocity, self._friction_n = x, v, friction_n
        self.motor_n = commanded_n + force_lag_n
        if not settings.resonance_hz:
            self._magnet_position, self._magnet_velocity = x, v

    def _integrate_friction(self, friction_n: float, travel: float) -> float:
        """Dahl's model, solved exactly over a travel in one direction."""
        coulomb_n = math.copysign(self.settings.friction_n, travel)
        decay = math.exp(-1e3 * abs(travel) / self.settings.presliding_mm)
        return coulomb_n + (friction_n - coulomb_n) * decay

    def _integrate_resonance(self, motor_position: float, omega: float, dt: float) -> None:
        """The magnet follows the motor through a lightly damped spring."""
        self._magnet_position += self._magnet_velocity * dt / 2
        damping = 2 * self.settings.resonance_damping * omega
        deflection = motor_position - self._magnet_position
        self._magnet_velocity += dt * (omega**2 * deflection - damping * self._magnet_velocity)
        self._magnet_position += self._magnet_velocity * dt / 2

    def _get_free_range(self) -> tuple[float, float]:
        low_mm, high_mm = self.settings.low_stop_mm, self.settings.high_stop_mm
        if self.obstacle and self.obstacle.side > 0:
            high_mm = min(high_mm, self.obstacle.position_mm)
        elif self.obstacle:
            low_mm = max(low_mm, self.obstacle.position_mm)
        return low_mm * 1e-3, high_mm * 1e-3

    def _compute_contact_force_n(self, x: float, v: float) -> float:
        settings = self.settings
        stops = [
            Obstacle(settings.low_stop_mm, -1, _STOP_N_PER_M),
            Obstacle(settings.high_stop_mm, 1, _STOP_N_PER_M),
        ]
        force_n = 0.0
        for body in filter(None, [*stops, self.obstacle]):
            depth = body.side * (x - body.position_mm * 1e-3)
            if depth > 0:
                self.hit_hard_stop |= body is not self.obstacle
                damping = 2 * _STOP_DAMPING * math.sqrt(body.stiffness_n_per_m * settings.mass_kg)
                normal_n = body.stiffness_n_per_m * depth + damping * body.side * v
                force_n -= body.side * max(normal_n, 0)
        return force_n
