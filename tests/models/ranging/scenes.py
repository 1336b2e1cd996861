"""Synthetic readings with known ground truth, independent of the simulator."""

from dataclasses import dataclass

import numpy as np

from models.ranging.calibrator import ArrayCalibrator
from models.ranging.methods import create_corrector

FLOOR_MM, CALIBRATION_FRAMES = 1200.0, 60


@dataclass
class RangingScene:
    """Arrays are (frames, rows, columns). The floor is empty for the first CALIBRATION_FRAMES."""

    shape: tuple = (6, 8)
    frame_count: int = 200
    noise_mm: float = 0.3
    seed: int = 0

    def __post_init__(self):
        self.rng = np.random.default_rng(self.seed)
        self.row, self.column = np.indices(self.shape)
        self.frame_index = np.arange(-CALIBRATION_FRAMES, self.frame_count)[:, None, None]
        phase = self.frame_index / 150 + self.row / 6 + self.column / 9
        self.temperature_offset_k = 3 * np.sin(phase)
        self.gain = np.exp(self.rng.normal(0, 0.005, self.shape))
        self.height_mm = np.zeros(self.temperature_offset_k.shape)
        # Each row is a conveyor, initially empty, that carries products three nodes long.
        for row in range(self.shape[0]):
            is_product = np.arange(self.frame_count) % 2
            heights_mm = self.rng.uniform(60, 700, self.frame_count) * is_product
            belt_mm = np.concatenate([np.zeros(self.shape[1] + row), np.repeat(heights_mm, 3)])
            for frame in range(self.frame_count):
                start = (frame + row) // 3
                self.height_mm[CALIBRATION_FRAMES + frame, row] = belt_mm[start:][: self.shape[1]]

    @property
    def true_mm(self):
        return FLOOR_MM - self.height_mm

    @property
    def covered(self):
        return self.height_mm > 0

    def simulate_readings(self):
        noise_mm = self.rng.normal(0, 1, self.temperature_offset_k.shape) * self.noise_mm
        if self.covered.any():
            self.noise_floor_pct = 100 * abs(noise_mm / self.true_mm)[self.covered].mean()
        return self.true_mm * self.gain / np.sqrt(1 + self.temperature_offset_k / 293) + noise_mm

    def compute_errors_pct(self, corrected_mm):
        return 100 * abs(corrected_mm / self.true_mm - 1)


def calibrate_array(readings_mm, resolution_mm=0.0):
    calibrator = ArrayCalibrator(readings_mm.shape[1:], FLOOR_MM)
    for frame in readings_mm[:CALIBRATION_FRAMES]:
        calibrator.add_frame(frame.ravel())
    return calibrator.compute_calibration(resolution_mm)


def run_corrector(corrector, readings_mm, per_reading=False):
    """Return the corrected distances, with NaN for the invalid ones."""
    frames = readings_mm.reshape(len(readings_mm), -1)
    corrected_mm = np.full(frames.shape, np.nan)
    for frame, output_mm in zip(frames, corrected_mm, strict=True):
        if per_reading:
            scan_order = np.argsort(np.arange(len(frame)) * 7 % len(frame), kind="stable")
            for node_index in scan_order.tolist():
                reading_mm = frame[node_index] if frame[node_index] > 0 else None
                output_mm[node_index] = corrector.correct_reading(node_index, reading_mm)
                corrector.apply_pending_update()
        else:
            distance_mm, valid = corrector.correct_frame(frame)
            output_mm[valid] = distance_mm[valid]
    return corrected_mm.reshape(readings_mm.shape)


def calibrate_and_correct(readings_mm, method_name="default", per_reading=False, resolution_mm=0.0):
    calibration = calibrate_array(readings_mm, resolution_mm)
    corrector = create_corrector(method_name, calibration, just_calibrated=True)
    return run_corrector(corrector, readings_mm, per_reading), corrector
