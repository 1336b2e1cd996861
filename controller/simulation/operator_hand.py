"""Simulates an operator who moves the unpowered stage by hand."""

from typing import Literal

from models.plant.stage import StagePlant

StageLocation = Literal["low", "high", "middle"]

_SPEED_MM_S, _BANDWIDTH_RAD_S = 40.0, 100.0
_PRELOAD_MM = 0.1
"""The distance of the target beyond a hard stop, which presses the stage against it."""
_POSITION_WINDOW_MM = 0.11


class SimulatedHand:
    """A velocity controller that acts on `stage` through its disturbance force."""

    def __init__(self, stage: StagePlant, rate_hz: float) -> None:
        """`rate_hz` is the rate at which `push_stage` will be called."""
        self._stage = stage
        self._bandwidth_rad_s = min(_BANDWIDTH_RAD_S, rate_hz / 2)

    def push_stage(self, location: StageLocation) -> bool:
        """Update the force for one tick, and return whether the stage is at `location`."""
        stage, settings = self._stage, self._stage.settings
        remaining_mm = self._get_target_mm(location) - stage.motor_mm
        target_mm_s = max(-_SPEED_MM_S, min(_SPEED_MM_S, remaining_mm * _BANDWIDTH_RAD_S / 4))
        feedforward_n = (
            settings.friction_n * ((remaining_mm > 0) - (remaining_mm < 0))
            + 1e-3 * settings.cable_n_per_m * (stage.motor_mm - settings.cable_rest_mm)
            - settings.load_n
        )
        error_mm_s = target_mm_s - stage.velocity_mm_s
        feedback_n = 1e-3 * settings.mass_kg * self._bandwidth_rad_s * error_mm_s
        stage.disturbance_n = feedforward_n + feedback_n
        return abs(remaining_mm) < _POSITION_WINDOW_MM

    def release_stage(self) -> None:
        """Remove the force, and clear `hit_hard_stop` so that it shows only powered impacts."""
        self._stage.advance_time()
        self._stage.disturbance_n, self._stage.hit_hard_stop = 0.0, False

    def set_stage_position(self, position_mm: float) -> None:
        """Set the position instantly, as a micrometer would, clamped to the hard stops."""
        settings = self._stage.settings
        self._stage.set_position(max(settings.low_stop_mm, min(settings.high_stop_mm, position_mm)))

    def _get_target_mm(self, location: StageLocation) -> float:
        low_mm, high_mm = self._stage.settings.low_stop_mm, self._stage.settings.high_stop_mm
        return {
            "low": low_mm - _PRELOAD_MM,
            "high": high_mm + _PRELOAD_MM,
            "middle": (low_mm + high_mm) / 2,
        }[location]
