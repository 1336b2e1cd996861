"""The bundled model marked as not simulated, because the guest treats its rig as hardware."""

import json
import sys
from functools import cache
from pathlib import Path

import onnx

from models.position.model import METADATA_KEY, load_bundled_model, write_checksum


@cache
def build_rig_model():
    model = onnx.load_from_string(load_bundled_model().content)
    metadata = next(entry for entry in model.metadata_props if entry.key == METADATA_KEY)
    metadata.value = json.dumps(json.loads(metadata.value) | {"simulated": False})
    return write_checksum(model.SerializeToString())


if __name__ == "__main__":
    Path(sys.argv[1]).write_bytes(build_rig_model())
