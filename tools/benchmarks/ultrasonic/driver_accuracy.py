"""Scores the correctors on a 4 × 4 array, read by the real driver from simulated GPIO edges."""

from collections.abc import Iterator, Sequence

import numpy as np

from drivers.simulated.clock import SimulatedClock
from drivers.simulated.ultrasonic import PingGroundTruth, SimulatedUltrasonicArray
from drivers.ultrasonic.driver import UltrasonicDriver
from drivers.ultrasonic.reading import UltrasonicReading
from drivers.ultrasonic.wiring import UltrasonicWiring
from models.plant.ultrasonic_environment import UltrasonicEnvironment, UltrasonicEnvironmentSettings
from models.ranging.calibrator import ArrayCalibrator
from models.ranging.methods import CorrectionMethodName, create_corrector
from models.ranging.score import RangingScore

_FLOOR_MM = 1000.0
_GAUGE_MM = 500.0
_TICK_NS = 5_000_000
_FRAMES_PER_SURFACE = 10
_METHODS: tuple[CorrectionMethodName, ...] = ("default", "paper")


def iter_pings(
    wiring: UltrasonicWiring,
    array: SimulatedUltrasonicArray[UltrasonicEnvironment],
    clock: SimulatedClock,
) -> Iterator[tuple[UltrasonicReading, PingGroundTruth]]:
    driver = UltrasonicDriver(wiring, array.gpio)
    while True:
        clock.sleep_until(clock.time_ns + _TICK_NS)
        if reading := driver.poll_reading(clock.time_ns):
            yield reading, array.last_pings[reading.node]


def score_methods(
    seeds: Sequence[int], learning_frame_count: int = 100, frame_count: int = 600
) -> dict[str, RangingScore]:
    """Score each method with the default `UltrasonicEnvironmentSettings`."""
    wiring, settings = UltrasonicWiring(), UltrasonicEnvironmentSettings()
    node_count = len(wiring.nodes)
    scores = {name: RangingScore() for name in ("raw", *_METHODS, "noise_floor")}
    for seed in seeds:
        clock = SimulatedClock()
        environment = UltrasonicEnvironment(settings, wiring.shape, _FLOOR_MM, seed)
        array = SimulatedUltrasonicArray(wiring, environment, clock, seed)
        stream = iter_pings(wiring, array, clock)
        calibrator = ArrayCalibrator(wiring.shape, _FLOOR_MM, _GAUGE_MM)
        for ping_index in range(learning_frame_count * node_count):
            gauge_present = ping_index // (node_count * _FRAMES_PER_SURFACE) % 2 == 0
            environment.height_mm = _GAUGE_MM if gauge_present else 0.0
            reading, _ = next(stream)
            if reading.distance_mm is not None:
                calibrator.add_reading(reading.node, reading.distance_mm)
        environment.height_mm = None
        samples = [next(stream) for _ in range(frame_count * node_count)]
        raw_mm, true_mm, ideal_mm, faulted = np.array([ping for _, ping in samples]).T
        scored = (true_mm < _FLOOR_MM) & (faulted == 0)
        scores["raw"].add_readings(raw_mm, true_mm, scored, scored)
        scores["noise_floor"].add_readings(ideal_mm, true_mm, scored, scored)
        for name in _METHODS:
            calibration = calibrator.compute_calibration()
            corrector = create_corrector(name, calibration, just_calibrated=True)
            corrected = []
            for reading, _ in samples:
                corrected.append(corrector.correct_reading(reading.node, reading.distance_mm))
                corrector.apply_pending_update()
            corrected_mm = np.array(corrected, dtype=float)
            scores[name].add_readings(corrected_mm, true_mm, np.isfinite(corrected_mm), scored)
    return scores
