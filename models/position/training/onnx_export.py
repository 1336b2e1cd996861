"""Exports PCA, the network and the estimator's metadata as one ONNX file."""

import json
from collections.abc import Mapping

import numpy as np
from onnx import TensorProto, helper, numpy_helper

from models.position.model import (
    CHECKSUM_PREFIX,
    DIGEST_CHARS,
    FORMAT_VERSION,
    INPUT_NAME,
    METADATA_KEY,
    OUTPUT_NAME,
    write_checksum,
)
from models.position.training.network import SigmoidNetwork
from models.position.training.pca import Pca

_OPSET, _IR_VERSION = 17, 8


def export_onnx(pca: Pca, network: SigmoidNetwork, metadata: Mapping[str, object]) -> bytes:
    axes = pca.axes[:, : len(network.hidden_weights)]
    constants = {
        "pca_axes": axes,
        "pca_offsets": -pca.mean @ axes,
        "hidden_weights": network.hidden_weights,
        "hidden_biases": network.hidden_biases,
        "output_weights": network.output_weights[:, None],
        "output_bias": np.array([network.output_bias]),
    }
    # Double precision: large output weights cancel, so float32 would add errors of microns.
    graph = helper.make_graph(
        [
            helper.make_node("Gemm", [INPUT_NAME, "pca_axes", "pca_offsets"], ["components"]),
            helper.make_node("Gemm", ["components", "hidden_weights", "hidden_biases"], ["sums"]),
            helper.make_node("Sigmoid", ["sums"], ["hidden"]),
            helper.make_node("Gemm", ["hidden", "output_weights", "output_bias"], [OUTPUT_NAME]),
        ],
        "position",
        [helper.make_tensor_value_info(INPUT_NAME, TensorProto.DOUBLE, ["scans", len(axes)])],
        [helper.make_tensor_value_info(OUTPUT_NAME, TensorProto.DOUBLE, ["scans", 1])],
        [numpy_helper.from_array(value, name) for name, value in constants.items()],
    )
    model = helper.make_model(
        graph,
        producer_name="hallservo",
        ir_version=_IR_VERSION,
        opset_imports=[helper.make_opsetid("", _OPSET)],
    )
    metadata_json = json.dumps({"version": FORMAT_VERSION, **metadata})
    checksum_placeholder = CHECKSUM_PREFIX.decode() + "0" * DIGEST_CHARS
    helper.set_model_props(model, {METADATA_KEY: metadata_json, "checksum": checksum_placeholder})
    return write_checksum(model.SerializeToString())
