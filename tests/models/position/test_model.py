"""The position model file: portability, integrity checks and the bundled models."""

import subprocess
import sys

import numpy as np
import onnx
import onnxruntime
import pytest
from hypothesis import given
from hypothesis import strategies as st

from models.errors import DataError
from models.position.model import (
    get_bundled_model_name,
    load_bundled_model,
    load_position_model,
    write_checksum,
)
from models.position.training.assessment import evaluate_model
from tools.benchmarks.reference_model import (
    SWEEP_MM,
    create_reference_array,
    rebuild_bundled_models,
)

CONTENT = load_bundled_model().content


@pytest.mark.parametrize("paper", [False, True])
def test_any_onnx_runtime_gets_a_position_from_the_file_alone(paper):
    model = load_bundled_model(paper)
    onnx.checker.check_model(onnx.load_from_string(model.content), full_check=True)
    session = onnxruntime.InferenceSession(model.content)
    fields_mt = create_reference_array(1).simulate_sweep_mt(SWEEP_MM)
    (actual,) = session.run(None, {"fields_mt": fields_mt})
    assert np.std(actual[:, 0] - SWEEP_MM) < 0.01
    assert (model.channel_count, model.range_mm, model.simulated) == (9, (0, 11.99), True)


@given(st.integers(0, len(CONTENT) - 1), st.integers(1, 255), st.booleans())
def test_a_changed_or_missing_byte_is_rejected(index, xor_mask, truncate):
    corrupted = CONTENT[:index]
    if not truncate:
        corrupted += bytes([CONTENT[index] ^ xor_mask]) + CONTENT[index + 1 :]
    with pytest.raises(DataError, match=r"rig\.onnx is (corrupt|not a hallservo)"):
        load_position_model(corrupted, "rig.onnx")


def test_a_newer_format_is_rejected_with_its_version():
    content = write_checksum(CONTENT.replace(b'"version": 1', b'"version": 2'))
    with pytest.raises(DataError, match="newer format 2"):
        load_position_model(content, "rig.onnx")


def test_the_bundled_models_match_retrained_models(tmp_path):
    rebuild_bundled_models(tmp_path)
    fields_mt = create_reference_array(1).simulate_sweep_mt(SWEEP_MM)
    for paper in (False, True):
        content = (tmp_path / get_bundled_model_name(paper)).read_bytes()
        actual = evaluate_model(load_position_model(content, "rebuilt"), SWEEP_MM, fields_mt)
        expected = evaluate_model(load_bundled_model(paper), SWEEP_MM, fields_mt)
        # Another processor rounds differently, so the bytes need not match.
        tolerance_mm = 2e-3 if paper else 2e-4
        np.testing.assert_allclose(actual.errors_mm, expected.errors_mm, atol=tolerance_mm)


def test_the_estimator_does_not_import_the_training_libraries():
    code = (
        "import sys, models.position.estimation.estimator;"
        "sys.exit(bool({'scipy', 'onnx'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0
