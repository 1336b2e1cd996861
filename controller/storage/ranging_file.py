"""Reads and writes an ultrasonic array's calibration file, as defined in docs/formats.md."""

import math
from pathlib import Path
from typing import Annotated, Literal, NamedTuple, Self

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, ValidationError, model_validator

from controller.errors import HallservoError
from controller.storage.files import write_atomic
from controller.storage.state_files import RigType
from controller.storage.text_encoding import read_text
from models.ranging.adaptive_gains import (
    BIAS_GAIN_RANGE,
    DRIFT_VARIANCE_RANGE,
    FIELD_GAIN_RANGE,
    AdaptiveGains,
)
from models.ranging.calibration import RangingCalibration

FORMAT_VERSION = 2
_FORMAT_NAME: Literal["hallservo-ranging"] = "hallservo-ranging"
_MAX_BYTES = 32 * 2**20

_PositiveInt = Annotated[int, Field(ge=1)]


class StoredRangingCalibration(NamedTuple):
    calibration: RangingCalibration
    gains: AdaptiveGains | None = None
    origin: tuple[int, int] = (0, 0)
    """The indices of the first row and column in the source log."""


# Each alias is a stored key, so renaming an attribute cannot change the format.
class _RangingFileHeader(BaseModel):
    format: Literal["hallservo-ranging"] = Field(alias="format")
    version: _PositiveInt = Field(alias="version")


class _RangingFileGains(BaseModel):
    field: float = Field(alias="field", ge=FIELD_GAIN_RANGE[0], le=FIELD_GAIN_RANGE[1])
    own: float = Field(alias="own", ge=BIAS_GAIN_RANGE[0], le=BIAS_GAIN_RANGE[1])
    drift: float = Field(alias="drift", ge=DRIFT_VARIANCE_RANGE[0], le=DRIFT_VARIANCE_RANGE[1])
    frames: float = Field(alias="frames", ge=0)


class _RangingFileDocument(_RangingFileHeader):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)

    rig: RigType | None = Field(alias="rig", default=None)
    shape: tuple[_PositiveInt, _PositiveInt] = Field(alias="shape")
    origin: tuple[int, int] = Field(alias="origin")
    floor_mm: float = Field(alias="floor_mm", gt=0)
    noise_mm: float = Field(alias="noise_mm", ge=0, le=1e6)
    step_mm: float = Field(alias="step_mm", ge=0, le=1e6)
    stuck_repeats: _PositiveInt | None = Field(alias="stuck_repeats")
    gains: _RangingFileGains | None = Field(alias="gains")
    log_gain: list[Annotated[float, Field(ge=-1, le=1)] | None] = Field(alias="log_gain")
    offset_mm: list[Annotated[float, Field(ge=-1e6, le=1e6)]] = Field(alias="offset_mm")

    @model_validator(mode="after")
    def _check_node_count(self) -> Self:
        if not len(self.log_gain) == len(self.offset_mm) == math.prod(self.shape):
            raise ValueError("log_gain and offset_mm need a value for each node")
        if (self.rig is None) != (self.version == 1):
            raise ValueError("rig is required in version 2, and unknown in version 1")
        return self


def write_ranging_calibration(
    path: Path, stored: StoredRangingCalibration, rig: RigType | None = "hardware"
) -> None:
    """`rig` is None if it is unknown, which only version 1 can express."""
    calibration, filter_gains = stored.calibration, stored.gains
    gains = None
    if filter_gains:
        gains = {
            "field": filter_gains.field_gain,
            "own": filter_gains.bias_gain,
            "drift": filter_gains.drift_variance,
            "frames": filter_gains.frame_count,
        }
    node_gains = zip(calibration.log_gain.tolist(), calibration.calibrated, strict=True)
    document = _RangingFileDocument.model_validate(
        {
            "format": _FORMAT_NAME,
            "version": FORMAT_VERSION if rig else 1,
            "rig": rig,
            "shape": calibration.shape,
            "origin": stored.origin,
            "floor_mm": calibration.floor_mm,
            "noise_mm": calibration.noise_mm,
            "step_mm": calibration.resolution_mm,
            "stuck_repeats": calibration.stuck_repeat_count,
            "gains": gains,
            "log_gain": [gain if is_calibrated else None for gain, is_calibrated in node_gains],
            "offset_mm": calibration.offset_mm.tolist(),
        }
    )
    content = document.model_dump_json(indent=1, by_alias=True, exclude_defaults=True)
    write_atomic(path, content.encode() + b"\n")


def read_ranging_calibration(path: Path) -> StoredRangingCalibration:
    content = read_text(path, _MAX_BYTES)
    try:
        if (version := _RangingFileHeader.model_validate_json(content).version) > FORMAT_VERSION:
            raise HallservoError(
                f"{path} has version {version}, and this hallservo reads {FORMAT_VERSION}. "
                "Upgrade it, or run `hallservo ultrasonic learn` again."
            )
        document = _RangingFileDocument.model_validate_json(content)
    except ValidationError as error:
        first_error = error.errors()[0]
        location = ".".join(map(str, first_error["loc"])) or "the file"
        raise HallservoError(
            f"{path} is not an ultrasonic calibration file ({location}: {first_error['msg']}). "
            "Create one with `hallservo ultrasonic learn`."
        ) from None
    log_gain, gains = np.array(document.log_gain, dtype=float), document.gains
    calibration = RangingCalibration(
        document.shape,
        document.floor_mm,
        np.isfinite(log_gain),
        np.nan_to_num(log_gain),
        np.array(document.offset_mm, dtype=float),
        document.noise_mm,
        document.step_mm,
        document.stuck_repeats,
    )
    filter_gains = None
    if gains:
        filter_gains = AdaptiveGains(gains.field, gains.own, gains.drift, gains.frames)
    return StoredRangingCalibration(calibration, filter_gains, document.origin)
