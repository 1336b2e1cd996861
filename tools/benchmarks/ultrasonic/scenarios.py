"""Simulates ranging logs with ground truth: calibration frames, then products on the conveyor."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray
from models.plant.air import AirSettings
from models.plant.conveyor import ConveyorSettings
from models.plant.ultrasonic_environment import UltrasonicEnvironment, UltrasonicEnvironmentSettings
from models.ranging.nodes import GridShape

GAUGE_HEIGHT_FRACTION = 0.5
_FRAMES_PER_SURFACE = 10


@dataclass(frozen=True, slots=True)
class RangingScenario:
    environment: UltrasonicEnvironmentSettings
    shape: GridShape = (20, 20)
    floor_mm: float = 1000.0
    frame_s: float = 0.1
    learning_frame_count: int = 1000
    frame_count: int = 3000
    gauge: bool = True
    """Whether calibration alternates ten frames of a gauge with ten of the floor."""
    failing_fraction: float = 0.01
    """The fraction of nodes that lose their echo at a random frame. As many others get stuck."""
    hole_fraction: float = 0.0
    """The fraction of nodes that never return an echo."""
    step_mm: float | None = None
    """The quantisation step of the readings."""


class SimulatedRangingLog(NamedTuple):
    """Arrays are (frames, nodes). All but `learning_mm` cover the scored frames."""

    learning_mm: FloatArray
    reading_mm: FloatArray
    true_mm: FloatArray
    ideal_mm: FloatArray
    scored: BoolArray
    """True where a product covers the node and the reading is not faulted."""
    failures: IntArray
    """Rows of a node index and the frame at which it loses its echo or gets stuck."""


_DEFAULT_ENVIRONMENT = UltrasonicEnvironmentSettings()
_ZERO_OFFSET_ENVIRONMENT = replace(_DEFAULT_ENVIRONMENT, offset_mm=0.0)
PAPER = RangingScenario(
    UltrasonicEnvironmentSettings(
        AirSettings(flicker_k=0.0),
        ConveyorSettings(other_share=0.0),
        gain_bias=0.117,
        gain_field=0.03,
        offset_mm=0.0,
        jitter_us=0.2,
        missed_share=0.0,
        slipped_share=0.0,
    ),
    failing_fraction=0.0,
)
INDUSTRIAL = RangingScenario(_DEFAULT_ENVIRONMENT)
STRESS = RangingScenario(
    UltrasonicEnvironmentSettings(
        AirSettings(correlation_m=2.0, local_k=0.3), ConveyorSettings(product_nodes=12)
    )
)


def _build_scenario(
    shape: GridShape, floor_mm: float, air: AirSettings, *, gauge: bool
) -> RangingScenario:
    environment = replace(_DEFAULT_ENVIRONMENT if gauge else _ZERO_OFFSET_ENVIRONMENT, air=air)
    return RangingScenario(
        environment, shape, floor_mm, learning_frame_count=400 if gauge else 100, gauge=gauge
    )


ADDITIONAL_SCENARIOS = {
    "6 × 9 at 2.5 m, gauge": _build_scenario((6, 9), 2500, AirSettings(), gauge=True),
    "8 × 12 at 0.6 m, 0.2 m pitch": _build_scenario(
        (8, 12), 600, AirSettings(pitch_m=0.2), gauge=False
    ),
    "12 × 12 at 1.5 m, sudden cold draughts": _build_scenario(
        (12, 12), 1500, AirSettings(hot_spot_k=-10, hot_spot_lag_s=2), gauge=False
    ),
    "3 × 40 at 0.8 m, gauge": _build_scenario((3, 40), 800, AirSettings(), gauge=True),
    "15 × 10 at 1.2 m, 15% holes": replace(
        _build_scenario((15, 10), 1200, AirSettings(correlation_m=3), gauge=False),
        hole_fraction=0.15,
    ),
    "10 × 10 at 1 m, whole millimetres": replace(
        _build_scenario((10, 10), 1000, AirSettings(), gauge=False), step_mm=1.0
    ),
}


def simulate_log(scenario: RangingScenario, seed: int) -> SimulatedRangingLog:
    environment = UltrasonicEnvironment(
        scenario.environment, scenario.shape, scenario.floor_mm, seed
    )
    rng = np.random.default_rng([seed, 1])
    node_count = environment.no_echo.size
    order = rng.permutation(node_count)
    failure_count = round(scenario.failing_fraction * node_count)
    failing_nodes = order[: 2 * failure_count]
    onset_frames = rng.integers(scenario.frame_count, size=2 * failure_count)
    hole_count = round(scenario.hole_fraction * node_count)
    environment.no_echo.flat[order[::-1][:hole_count]] = True

    learning_mm = np.empty((scenario.learning_frame_count, node_count))
    for frame in range(scenario.learning_frame_count):
        gauge_present = scenario.gauge and frame // _FRAMES_PER_SURFACE % 2 == 0
        environment.height_mm = gauge_present * GAUGE_HEIGHT_FRACTION * scenario.floor_mm
        learning_mm[frame] = environment.advance_time(scenario.frame_s).reading_mm.ravel()
    environment.height_mm = None
    frames = np.empty((4, scenario.frame_count, node_count))
    for frame in range(scenario.frame_count):
        for failure_index in np.flatnonzero(onset_frames == frame):
            failure_mask = environment.no_echo if failure_index % 2 else environment.stuck
            failure_mask.flat[failing_nodes[failure_index]] = True
        frames[:, frame] = np.reshape(environment.advance_time(scenario.frame_s), (4, node_count))
    reading_mm, true_mm, ideal_mm, faulted = frames
    if step_mm := scenario.step_mm:
        learning_mm = np.round(learning_mm / step_mm) * step_mm
        rounded_mm = np.round(reading_mm / step_mm) * step_mm
        reading_mm, ideal_mm = rounded_mm, ideal_mm + (rounded_mm - reading_mm)
    scored = (true_mm < scenario.floor_mm) & (faulted == 0)
    failures = np.column_stack([failing_nodes, onset_frames])
    return SimulatedRangingLog(learning_mm, reading_mm, true_mm, ideal_mm, scored, failures)
