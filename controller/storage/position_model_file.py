"""Reads a position model from its ONNX file."""

from pathlib import Path

from controller.storage.files import read_bounded
from models.position.model import MAX_MODEL_BYTES, PositionModel, load_position_model


def read_position_model(path: Path) -> PositionModel:
    return load_position_model(read_bounded(path, MAX_MODEL_BYTES), str(path))
