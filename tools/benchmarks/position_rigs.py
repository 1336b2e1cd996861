"""The simulated rigs and sensor failure modes of the position benchmarks."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from models.arrays import FloatArray
from models.plant.hall_array import (
    CLIP_MT,
    NO_DRIFT,
    REFERENCE_DRIFT,
    FieldDrift,
    FieldFunction,
    HallArray,
    HallArraySettings,
)
from models.position.error_metrics import compute_rms_um
from models.position.layout_design.error_bound import compute_bound_mm
from models.position.magnet import Magnet
from models.position.model import PositionModel
from models.position.training.assessment import ModelEvaluation, evaluate_model
from models.position.training.trainer import train_position_model

MAGNET_SHAPES = ("tilted", "cylinder", "neighbour")
MAX_BOUND_UM = 10.0
SWEEP_POINTS = 2000
_NOISE_MT = 0.051

FailureInjector = Callable[[FloatArray, np.random.Generator], FloatArray]
SENSOR_FAILURES: dict[str, FailureInjector] = {
    "zero field": lambda field_mt, rng: np.zeros_like(field_mt),
    "saturated high": lambda field_mt, rng: rng.normal(CLIP_MT, _NOISE_MT, len(field_mt)),
    "saturated low": lambda field_mt, rng: np.full_like(field_mt, -CLIP_MT),
    "stuck": lambda field_mt, rng: np.full_like(field_mt, field_mt[0]),
    "stuck, with noise": lambda field_mt, rng: rng.normal(field_mt[0], _NOISE_MT, len(field_mt)),
    "noisy, 0.5 mT": lambda field_mt, rng: rng.normal(field_mt, 0.5),
    "noisy, 5 mT": lambda field_mt, rng: rng.normal(field_mt, 5.0),
}


@dataclass(frozen=True)
class BenchmarkRig:
    array: HallArray
    stroke_mm: float

    def compute_bound_um(self, drift: FieldDrift = NO_DRIFT) -> float:
        """Return the RMS of the Cramér-Rao bound over the stroke."""
        positions_mm = np.linspace(0, self.stroke_mm, 300)
        return compute_rms_um(compute_bound_mm(self.array, positions_mm, drift))

    def train_model(self, paper: bool = False, point_count: int = SWEEP_POINTS) -> PositionModel:
        positions_mm = np.linspace(0, self.stroke_mm, point_count)
        fields_mt = self.array.simulate_sweep_mt(positions_mm)
        return train_position_model(positions_mm, fields_mt, simulated=True, paper=paper)


@dataclass(frozen=True)
class TrainedRig:
    rig: BenchmarkRig
    default_model: PositionModel
    paper_model: PositionModel

    @classmethod
    def from_rig(cls, rig: BenchmarkRig, point_count: int = SWEEP_POINTS) -> "TrainedRig":
        return cls(rig, rig.train_model(False, point_count), rig.train_model(True, point_count))

    def evaluate_models(
        self, positions_mm: FloatArray, fields_mt: FloatArray
    ) -> tuple[ModelEvaluation, ModelEvaluation]:
        """Return the evaluations of `paper_model` and `default_model`, in that order."""
        paper = evaluate_model(self.paper_model, positions_mm, fields_mt)
        default = evaluate_model(self.default_model, positions_mm, fields_mt)
        return paper, default


def sample_drift(rng: np.random.Generator) -> FieldDrift:
    """Return `REFERENCE_DRIFT` with each component scaled by 0.5 to 1, with a random sign."""
    strength_scale, gap_scale, stray_scale = rng.uniform(0.5, 1, 3) * rng.choice([-1, 1], 3)
    return FieldDrift(
        strength_scale * REFERENCE_DRIFT.strength,
        gap_scale * REFERENCE_DRIFT.gap_mm,
        stray_scale * REFERENCE_DRIFT.stray_mt,
    )


def generate_random_rig(rng: np.random.Generator, shape: str = "cuboid") -> BenchmarkRig:
    """Sample rigs until one has a Cramér-Rao bound of at most `MAX_BOUND_UM`."""
    while True:
        width_mm, length_mm, thickness_mm = rng.uniform([6, 6, 3], [20, 20, 10])
        polarisation_t = rng.uniform(0.9, 1.4) * rng.choice([-1, 1])
        magnet = Magnet(width_mm, length_mm, thickness_mm, polarisation_t)
        sensor_count, stroke_mm = int(rng.integers(6, 17)), rng.uniform(8, 40)
        before_mm, after_mm = rng.uniform(0.2, 1, 2) * width_mm
        pitch_mm = (before_mm + stroke_mm + after_mm) / (sensor_count - 1)
        settings = HallArraySettings(
            sensor_count, -before_mm, pitch_mm, rng.uniform(2, 7), imperfect=True
        )
        field: FieldFunction = magnet.compute_field_mt
        if shape != "cuboid":
            field = _build_magpylib_field(magnet, shape, rng)
        rig = BenchmarkRig(HallArray(field, settings, rng), stroke_mm)
        if rig.compute_bound_um() <= MAX_BOUND_UM:
            return rig


def _build_magpylib_field(magnet: Magnet, shape: str, rng: np.random.Generator) -> FieldFunction:
    """Return a field from magpylib that the estimator's cuboid model cannot fit exactly."""
    import magpylib

    width_mm, thickness_mm = magnet.width_mm, magnet.thickness_mm
    common_arguments = {
        "polarization": (0, 0, 1e3 * magnet.polarisation_t),
        "position": (0, 0, -thickness_mm / 2),
    }
    source = magpylib.magnet.Cuboid(
        dimension=(width_mm, magnet.length_mm, thickness_mm), **common_arguments
    )
    if shape == "cylinder":
        source = magpylib.magnet.Cylinder(dimension=(width_mm, thickness_mm), **common_arguments)
    elif shape == "tilted":
        tilt_deg = rng.uniform(3, 10) * rng.choice([-1, 1])
        source.rotate_from_angax(tilt_deg, (rng.uniform(-1, 1), 1, 0))
    else:
        x_mm = width_mm * rng.uniform(1, 1.6) * rng.choice([-1, 1])
        position = (x_mm, *rng.uniform([-4, -8], [4, -3]))
        adjacent_magnet = magpylib.magnet.Cuboid(
            dimension=(5, 5, 5), polarization=(0, 0, rng.choice([-1200, 1200])), position=position
        )
        source = magpylib.Collection(source, adjacent_magnet)

    def compute_field_mt(offsets_mm: FloatArray, heights_mm: FloatArray) -> FloatArray:
        points_mm = np.stack([offsets_mm, np.zeros_like(offsets_mm), heights_mm], axis=-1)
        return np.asarray(source.getB(points_mm.reshape(-1, 3))[:, 2]).reshape(offsets_mm.shape)

    return compute_field_mt
