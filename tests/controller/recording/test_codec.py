"""Round trips and input validation of the column codec."""

import json
import pickle
import sys
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra import numpy as numpy_strategies

from controller.core import commands
from controller.core.control.segments import TrajectorySegment
from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase, StateMachineState
from controller.core.signals import Demand
from controller.recording.codec import (
    ColumnDecoder,
    IncompatibleRecordingError,
    ObjectDecoder,
    encode_column,
)

NUMERIC_DTYPES = st.sampled_from(["<f8", "<f4", "<i2", "?", "<c16"])
ARRAY_SHAPES = numpy_strategies.array_shapes(min_dims=0, min_side=0, max_side=3)
ARRAYS = numpy_strategies.arrays(NUMERIC_DTYPES, ARRAY_SHAPES)
LEAVES = st.one_of(
    st.none(),
    st.booleans(),
    st.integers(),
    st.floats(),
    st.text(max_size=5),
    st.binary(max_size=5),
    st.sampled_from([*Fault, *AxisPhase, commands.StopAxis(), Path("a b/c"), np.float32(0.1)]),
    ARRAYS,
    ARRAYS.map(np.transpose),
)
VALUES = st.recursive(
    LEAVES,
    lambda inner: st.one_of(
        st.lists(inner, max_size=3),
        st.tuples(inner, inner),
        st.dictionaries(st.integers() | st.text(max_size=2), inner, max_size=3),
        st.builds(Demand, inner, inner),
        st.builds(TrajectorySegment, start=inner, shape_parameters=inner),
    ),
    max_leaves=8,
)


def encode_through_json(values):
    return json.loads(json.dumps(encode_column(values), allow_nan=False))


def get_bit_pattern(value):
    """Return a key that distinguishes 1, 1.0 and True, 0.0 and -0.0, NaNs and memory orders."""
    if isinstance(value, np.ndarray):
        return value.dtype, value.shape, np.isfortran(value), value.tobytes()
    if isinstance(value, TrajectorySegment):
        return TrajectorySegment, get_bit_pattern(vars(value))
    if isinstance(value, dict):
        return dict, get_bit_pattern(list(value.items()))
    if isinstance(value, list | tuple):
        return type(value), [get_bit_pattern(item) for item in value]
    return type(value), pickle.dumps(value) if isinstance(value, float) else repr(value)


@given(st.lists(VALUES, max_size=4))
def test_plain_data_round_trips_bit_exactly(values):
    decoded = ObjectDecoder().decode_column(encode_through_json(values), len(values))
    assert get_bit_pattern(decoded) == get_bit_pattern(values)


def test_decoded_array_is_writable():
    ObjectDecoder().decode_value(encode_through_json([np.zeros(3)]))[0] = 1


def test_records_decode_by_field_name_without_their_classes():
    column = encode_through_json([StateMachineState(fault=Fault.RUNAWAY)])
    record = ColumnDecoder().decode_value(column | {"type": "removed_type"})
    assert record.items() >= {"type": "removed_type", "fault": "RUNAWAY"}.items()


def test_added_field_uses_its_default_and_removed_field_is_dropped():
    column, decoder = encode_through_json([Demand(1.0, 2.0, 3.0)]), ObjectDecoder()
    column["fields"]["jerk"] = column["fields"].pop("velocity_mm_s")
    assert decoder.decode_value(column) == Demand(1.0, 0.0, 3.0)
    assert decoder.mismatched_fields == {"demand.jerk", "demand.velocity_mm_s"}
    del column["fields"]["position_mm"]
    with pytest.raises(IncompatibleRecordingError, match=r"needs demand\.position_mm"):
        decoder.decode_value(column)


@dataclass
class ExternalDataclass:
    pass


@pytest.mark.parametrize(
    "name",
    [
        "fractions.Fraction",
        f"{__name__}.ExternalDataclass",
        "controller.core.axis.Axis",
        "controller.core.axis.replace",
        "controller.core.axis_config.AxisConfig",
        "fault",
        "controller.realtime.__main__.main",
    ],
)
def test_only_schema_types_are_constructed_and_nothing_is_imported(name):
    modules = set(sys.modules)
    with pytest.raises(IncompatibleRecordingError):
        ObjectDecoder().decode_value({"kind": "record", "type": name, "fields": {}})
    assert set(sys.modules) == modules


@pytest.mark.parametrize("value", [object(), len, np.array([None])])
def test_unsupported_type_is_rejected(value):
    with pytest.raises(TypeError, match="cannot be recorded"):
        encode_column([value])


def test_oversized_column_and_object_array_are_rejected():
    items = encode_through_json([commands.StopAxis()])
    with pytest.raises(ValueError, match="a column of"):
        ObjectDecoder().decode_value({"kind": "list", "lengths": [10**12], "items": items})
    with pytest.raises(ValueError, match="an array of"):
        ObjectDecoder().decode_value({"kind": "array", "values": [["O", [1], "C", "AAAAAAAAAAA="]]})
