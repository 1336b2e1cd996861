"""Evaluates a position model on a sweep, and derives a verdict and advice from the errors."""

from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from models.arrays import BoolArray, FloatArray, IntArray
from models.errors import DataError
from models.position.error_metrics import compute_rms_um
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import PositionModel
from models.position.training.sweep import CalibrationSweep
from models.position.training.sweep_statistics import NOMINAL_SATURATION_MT

PREFERRED_SNR_DB = 28.0
_MAX_ROWS = 10_000
_GOOD_UM, _USABLE_UM = 10.0, 50.0
_GOOD_VALID_PERCENT, _USABLE_VALID_PERCENT = 99.0, 90.0


class ModelEvaluation(NamedTuple):
    """The estimator's output and error for each row of a sweep."""

    positions_mm: FloatArray
    errors_mm: FloatArray
    valid: BoolArray
    sigmas_mm: FloatArray
    failed_masks: list[int]
    drift_fractions: FloatArray

    @property
    def rmse_um(self) -> float:
        return compute_rms_um(self.errors_mm[self.valid]) if self.valid.any() else np.nan

    @property
    def max_error_um(self) -> float:
        return float(1e3 * np.abs(self.errors_mm[self.valid]).max(initial=0))

    @property
    def valid_percent(self) -> float:
        return float(100 * self.valid.mean())

    @property
    def reported_sigma_um(self) -> float:
        return compute_rms_um(self.sigmas_mm[self.valid]) if self.valid.any() else np.nan

    def drop_first_rows(self, row_count: int) -> "ModelEvaluation":
        return ModelEvaluation._make(column[row_count:] for column in self)


def evaluate_model(
    model: PositionModel, positions_mm: FloatArray, fields_mt: FloatArray
) -> ModelEvaluation:
    """Estimate each row as one scan, starting from the estimator's initial state."""
    measurements = map(HallPositionEstimator(model).estimate_position, fields_mt.tolist())
    estimated_mm, valid, sigmas_mm, _, failed_masks, drift = zip(*measurements, strict=True)
    errors_mm = np.array(estimated_mm) - positions_mm
    return ModelEvaluation(
        positions_mm,
        errors_mm,
        np.array(valid),
        np.array(sigmas_mm),
        list(failed_masks),
        np.array(drift),
    )


@dataclass(frozen=True, slots=True)
class ModelAssessment:
    verdict: Literal["good", "usable", "unusable"]
    advice: list[str]
    evaluation: ModelEvaluation
    noise_mt: FloatArray
    snr_db: FloatArray
    clipped_percent: FloatArray

    def apply_failures(self, failures: list[str]) -> "ModelAssessment":
        """Return an assessment that is unusable if `failures`, from further checks, has entries."""
        if not failures:
            return self
        message = f"The model failed verification: {'; '.join(failures)}."
        return replace(self, verdict="unusable", advice=[message, *self.advice])

    def get_metrics(self) -> dict[str, object]:
        return {
            "verdict": self.verdict,
            "rmse_um": self.evaluation.rmse_um,
            "worst_um": self.evaluation.max_error_um,
            "stated_sigma_um": self.evaluation.reported_sigma_um,
            "valid_percent": self.evaluation.valid_percent,
            "advice": self.advice,
        }


def assess_model(model: PositionModel, sweep: CalibrationSweep) -> ModelAssessment:
    """Evaluate `model` on the rows of `sweep` in its range. It need not be the training sweep."""
    if sweep.fields_mt.shape[1] != model.channel_count:
        raise DataError(
            f"the sweep has {sweep.fields_mt.shape[1]} sensors and the model "
            f"{model.channel_count}. Use a sweep of the same rig."
        )
    low_mm, high_mm = model.range_mm
    rows = np.flatnonzero((sweep.positions_mm >= low_mm) & (sweep.positions_mm <= high_mm))
    if not len(rows):
        raise DataError(
            f"the sweep has no point from {low_mm:g} to {high_mm:g} mm, which is the model's "
            "range. Use a sweep with the same zero."
        )
    rows = rows[:: -(-len(rows) // _MAX_ROWS)]
    fields_mt = sweep.fields_mt[rows]
    result = evaluate_model(model, sweep.positions_mm[rows], fields_mt)
    noise_mt = np.full(model.channel_count, np.nan)
    clipped = np.abs(fields_mt) > NOMINAL_SATURATION_MT - 0.5
    if (field_map := model.field_map) is not None:
        noise_mt[field_map.used_channels] = field_map.noise_mt
        measured_mt, margin_mt = fields_mt[:, field_map.used_channels], 4 * field_map.noise_mt
        clipped_low = measured_mt < field_map.saturation_mt[0] + margin_mt
        clipped_high = measured_mt > field_map.saturation_mt[1] - margin_mt
        clipped[:, field_map.used_channels] = clipped_low | clipped_high
    snr_db = 20 * np.log10(np.maximum(fields_mt.std(axis=0), 1e-9) / noise_mt)
    advice = _diagnose_sensors(model, fields_mt, snr_db, clipped) + _diagnose_errors(model, result)
    verdict: Literal["good", "usable", "unusable"] = "unusable"
    if result.rmse_um <= _USABLE_UM and result.valid_percent >= _USABLE_VALID_PERCENT:
        accurate = result.rmse_um <= _GOOD_UM and result.valid_percent >= _GOOD_VALID_PERCENT
        has_excluded_sensor = (
            model.unused_sensors
            or result.failed_masks[-1]
            or _list_unreliable_sensors(model, result)
        )
        healthy = result.drift_fractions[-1] < 1 and not has_excluded_sensor
        verdict = "good" if accurate and healthy else "usable"
    return ModelAssessment(verdict, advice, result, noise_mt, snr_db, 100 * clipped.mean(axis=0))


def format_sensor_names(numbers: IntArray | tuple[int, ...] | list[int]) -> str:
    return ", ".join(f"hall{number}" for number in numbers)


def _diagnose_sensors(
    model: PositionModel, fields_mt: FloatArray, snr_db: FloatArray, clipped: BoolArray
) -> list[str]:
    advice = []
    if model.unused_sensors:
        sensor_names = format_sensor_names(model.unused_sensors)
        advice.append(
            f"Excluded because the reading is constant: {sensor_names}. "
            "Such a sensor is always saturated, too far from the magnet, or not connected."
        )
    if np.mean(snr_db < PREFERRED_SNR_DB) > 0.5:
        advice.append(
            f"Most sensors have an SNR under {PREFERRED_SNR_DB:.0f} dB. "
            "Reduce the gap, or reduce the noise of the sensors' supply."
        )
    if clipped.mean() > 0.3:
        advice.append(f"{clipped.mean():.0%} of the readings are saturated. Try a wider gap.")
    if model.field_map is None:
        return advice
    if model.field_map.pickup_mt > np.median(model.field_map.noise_mt):
        advice.append(
            f"The sensors have {model.field_map.pickup_mt:.2f} mT rms of common-mode pickup. "
            "The estimator rejects it, but check the shield and nearby mains cables."
        )
    if len(model.field_map.used_channels) < 5:
        advice.append(
            "With fewer than five sensors, no sensor failure is tolerated, and the drift estimate "
            "converges slowly."
        )
    offset_mt = np.abs(np.median(model.field_map.offsets_mt))
    if (
        np.abs(fields_mt).max() > 1.1 * NOMINAL_SATURATION_MT
        or offset_mt > 0.2 * NOMINAL_SATURATION_MT
    ):
        advice.append(
            "The scale of these readings differs from that of the control loop's sensors: ±100 mT, "
            "25 mV/mT about 2.5 V, 78.125 µV per count. Use the model with `locate` on files of "
            "the same scale. In the control loop, readings of another scale give no valid position."
        )
    return advice


def _list_unreliable_sensors(model: PositionModel, result: ModelEvaluation) -> list[int]:
    """Return the numbers of the sensors that are excluded as faulty in over 10% of the rows."""
    return [
        bit + 1
        for bit in range(model.channel_count)
        if sum(mask >> bit & 1 for mask in result.failed_masks) > 0.1 * len(result.failed_masks)
    ]


def _diagnose_errors(model: PositionModel, result: ModelEvaluation) -> list[str]:
    advice = []
    if result.valid_percent < _GOOD_VALID_PERCENT:
        advice.append(
            f"{100 - result.valid_percent:.1f}% of the rows gave no valid position. "
            "Check for a loose wire, magnet or sensor board, and repeat the sweep."
        )
    if unreliable := _list_unreliable_sensors(model, result):
        advice.append(
            f"Excluded as faulty in over 10% of the rows: {format_sensor_names(unreliable)}. "
            "Check the wiring."
        )
    if result.drift_fractions[-1] >= 1:
        advice.append("The rig has drifted since the model was trained. Recalibrate.")
    errors_um = 1e3 * result.errors_mm[result.valid]
    directions = np.sign(np.diff(result.positions_mm, prepend=result.positions_mm[0]))[result.valid]
    if min(np.sum(directions > 0), np.sum(directions < 0)) >= 20:
        backlash_um = abs(errors_um[directions > 0].mean() - errors_um[directions < 0].mean())
        if backlash_um > max(result.rmse_um, 2.0):
            advice.append(
                f"The two directions differ by {backlash_um:.0f} µm. The reference has backlash, "
                "or lags behind the sensors: reduce the sweep speed."
            )
    if result.rmse_um > max(2 * result.reported_sigma_um, 3.0):
        advice.append(
            "The error is more than twice the value predicted from the sensor noise. "
            "Check the reference, and that nothing moved or warmed up during the sweep."
        )
    elif result.rmse_um > _GOOD_UM:
        advice.append(
            f"The rms error exceeds {_GOOD_UM:g} µm. "
            "Use `hallservo design` to choose another gap or pitch."
        )
    return advice
