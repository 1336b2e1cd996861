"""The unoptimised baseline loop: time.sleep, NumPy, session.run and canopen's PDO calls."""

import io
import json
import sys
import time
from collections.abc import Callable
from dataclasses import asdict

import canopen
import numpy as np
import onnx.parser

from drivers.canopen_stack.eds import format_eds
from drivers.cia402_drive.objects import build_drive_objects
from models.arrays import FloatArray
from tools.benchmarks.timing.samples import LatencySamples

_SENSOR_COUNT = 9
_COMPONENT_COUNT = 3
_NODE_COUNT = 10


def create_inference_function() -> Callable[[FloatArray], float]:
    """Return NumPy PCA and the paper's network. Random weights cost the same as trained ones."""
    import onnxruntime  # Must follow the import of `models`, which disables its telemetry.

    rng = np.random.default_rng(0)
    model = onnx.parser.parse_model(
        f"""<ir_version: 8, opset_import: ["" : 17]>
        network (double[1, {_COMPONENT_COUNT}] x) => (double[1, 1] y) {{
            sums = Gemm(x, w1, b1)
            hidden = Sigmoid(sums)
            y = Gemm(hidden, w2, b2)
        }}"""
    )
    shapes = {
        "w1": (_COMPONENT_COUNT, _NODE_COUNT),
        "b1": (_NODE_COUNT,),
        "w2": (_NODE_COUNT, 1),
        "b2": (1,),
    }
    for name, shape in shapes.items():
        model.graph.initializer.append(onnx.numpy_helper.from_array(rng.normal(size=shape), name))
    session = onnxruntime.InferenceSession(model.SerializeToString())
    mean, axes = rng.normal(size=_SENSOR_COUNT), rng.normal(size=(_SENSOR_COUNT, _COMPONENT_COUNT))
    return lambda scan: float(session.run(None, {"x": (scan - mean) @ axes})[0][0, 0])


def _generate_scans() -> FloatArray:
    return np.random.default_rng(1).normal(size=(1000, 1, _SENSOR_COUNT))


def measure_inference_us() -> float:
    """Return the median inference time of back-to-back calls, which is the best case."""
    infer_position = create_inference_function()
    timestamps_ns = []
    for scan in np.tile(_generate_scans(), (10, 1, 1)):
        infer_position(scan)
        timestamps_ns.append(time.perf_counter_ns())
    return float(np.median(np.diff(timestamps_ns))) / 1e3


def run_loop(rate_hz: float, duration_s: float) -> LatencySamples:
    infer_position = create_inference_function()
    scans, samples = _generate_scans(), LatencySamples()
    eds_file = io.StringIO(format_eds(build_drive_objects("drive", 0)))
    eds_file.name = "drive.eds"
    with canopen.Network().connect(interface="virtual", ignore_config=True) as network:
        rpdo = network.add_node(1, canopen.import_od(eds_file, 1)).rpdo[1]
        rpdo.cob_id = 0x201
        controlword, torque = rpdo.add_variable(0x6040), rpdo.add_variable(0x6071)
        period_s, integral, last_error = 1 / rate_hz, 0.0, 0.0
        deadline_s = time.monotonic()
        end_s = deadline_s + duration_s
        while deadline_s < end_s:
            deadline_s += period_s
            time.sleep(max(deadline_s - time.monotonic(), 0))
            late_s = time.monotonic() - deadline_s
            error = -infer_position(scans[len(samples.late_us) % len(scans)])
            integral += error * period_s
            derivative, last_error = error - last_error, error
            controlword.raw = 0x0F
            torque.raw = round(max(-1000, min(1000, error + integral + derivative)))
            rpdo.transmit()
            network.sync.transmit()
            samples.command_us.append(1e6 * (time.monotonic() - deadline_s))
            samples.late_us.append(1e6 * late_s)
            samples.missed_count += int(late_s / period_s)
            deadline_s += int(late_s / period_s) * period_s
    return samples


if __name__ == "__main__":
    print(json.dumps(asdict(run_loop(float(sys.argv[1]), float(sys.argv[2])))))
