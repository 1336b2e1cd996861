"""The position model format: one ONNX file with PCA, the network and the estimator's metadata."""

import hashlib
import json
from dataclasses import dataclass, field
from importlib.resources import files
from typing import Any

import numpy as np
import onnxruntime

from models.arrays import FloatArray
from models.errors import DataError
from models.position.field_map import FieldMap

FORMAT_VERSION = 1
MAX_MODEL_BYTES = 32 * 2**20
METADATA_KEY = "hallservo.position"
INPUT_NAME, OUTPUT_NAME = "fields_mt", "position_mm"
CHECKSUM_PREFIX = b"hallservo.position.sha256:"
DIGEST_CHARS = 64
_RETRAIN_HINT = "Restore a backup, or create a new model with `hallservo train` or `calibrate`."


@dataclass(frozen=True, slots=True)
class PositionModel:
    content: bytes = field(repr=False)
    channel_count: int
    range_mm: tuple[float, float]
    simulated: bool
    """The model was trained on a simulated sweep, so it is not valid for real hardware."""
    unused_sensors: tuple[int, ...]
    """The 1-based numbers of the sensors that were constant in the sweep, and are ignored."""
    component_count: int
    node_count: int
    network_rmse_mm: float
    """The network's error on held-out data, without the field map's correction."""
    coupling_mt_per_n: FloatArray = field(compare=False, repr=False)
    field_map: FieldMap | None = field(compare=False, repr=False)
    """None for the published method, which has only the network."""


def write_checksum(content: bytes) -> bytes:
    """Return `content` with its checksum filled in. The checksum covers all other bytes."""
    head, _, tail = content.rpartition(CHECKSUM_PREFIX)
    tail = tail[DIGEST_CHARS:]
    return head + CHECKSUM_PREFIX + hashlib.sha256(head + tail).hexdigest().encode() + tail


def create_onnx_session(content: bytes) -> onnxruntime.InferenceSession:
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.log_severity_level = 4
    return onnxruntime.InferenceSession(content, options, providers=["CPUExecutionProvider"])


def load_position_model(content: bytes, name: str) -> PositionModel:
    if CHECKSUM_PREFIX not in content:
        raise DataError(
            f"{name} is not a hallservo position model, or is truncated. {_RETRAIN_HINT}"
        )
    if write_checksum(content) != content:
        raise DataError(f"{name} is corrupt: its checksum does not match. {_RETRAIN_HINT}")
    try:
        properties = create_onnx_session(content).get_modelmeta().custom_metadata_map
    except Exception as error:  # onnxruntime's errors have no narrower base
        raise DataError(f"{name} cannot be loaded: {error}. {_RETRAIN_HINT}") from None
    try:
        model_metadata = json.loads(properties[METADATA_KEY])
        if model_metadata["version"] > FORMAT_VERSION:
            raise DataError(
                f"{name} has the newer format {model_metadata['version']}, and this hallservo "
                f"reads format {FORMAT_VERSION}. Upgrade hallservo, or retrain the model."
            )
        return _parse_metadata(content, model_metadata)
    except (KeyError, TypeError, ValueError):
        raise DataError(f"{name} is not a hallservo position model. {_RETRAIN_HINT}") from None


def _parse_metadata(content: bytes, model_metadata: dict[str, Any]) -> PositionModel:
    low_mm, high_mm = model_metadata["range_mm"]
    channel_count = len(model_metadata["coupling_mt_per_n"])
    return PositionModel(
        content=content,
        channel_count=channel_count,
        range_mm=(low_mm, high_mm),
        simulated=model_metadata["simulated"],
        unused_sensors=tuple(
            index + 1 for index in range(channel_count) if index not in model_metadata["used"]
        ),
        component_count=model_metadata["components"],
        node_count=model_metadata["nodes"],
        network_rmse_mm=model_metadata["network_rmse_mm"],
        coupling_mt_per_n=np.array(model_metadata["coupling_mt_per_n"]),
        field_map=model_metadata["field_map"] and FieldMap.from_dict(model_metadata["field_map"]),
    )


def get_bundled_model_name(paper: bool) -> str:
    return "reference-paper.onnx" if paper else "reference.onnx"


def load_bundled_model(paper: bool = False) -> PositionModel:
    """Return the simulated reference rig's model. `paper` selects the published method."""
    name = get_bundled_model_name(paper)
    return load_position_model(files("models.position").joinpath(name).read_bytes(), name)
