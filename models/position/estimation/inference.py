"""Runs PCA and the network in onnxruntime, on preallocated buffers."""

import numpy as np

from models.position.model import INPUT_NAME, OUTPUT_NAME, PositionModel, create_onnx_session


class NetworkInference:
    """Write a scan to `fields_mt`, then call `predict_position_mm`."""

    def __init__(self, model: PositionModel) -> None:
        self._input, self._output = np.zeros((1, model.channel_count)), np.zeros((1, 1))
        self.fields_mt = self._input[0]
        self._session = create_onnx_session(model.content)
        self._binding = self._session.io_binding()
        self._binding.bind_cpu_input(INPUT_NAME, self._input)
        self._binding.bind_output(
            OUTPUT_NAME, "cpu", 0, np.float64, (1, 1), self._output.ctypes.data
        )

    def predict_position_mm(self) -> float:
        self._session.run_with_iobinding(self._binding)
        return self._output.item()
