"""Defaults, readers, write validation and stored values of the object dictionary."""

import math

import pytest

from drivers.canopen_stack.object_dictionary import (
    ALL_KEYS,
    APPLICATION_KEYS,
    COMMUNICATION_KEYS,
    ObjectAccessError,
    ObjectDictionary,
)
from drivers.canopen_stack.objects import DataType, format_key, make_key
from tests.drivers.canopen_stack.node_fixture import (
    CHOICE_U8,
    COMMAND_U16,
    EMPTY_TEXT,
    LIMITED_I8,
    NODE_ID,
    PARAMETER_INDICES,
    STATUS_U16,
    build_test_objects,
)

HEARTBEAT_KEY, CHOICE_KEY = make_key(0x1017), make_key(CHOICE_U8)


@pytest.fixture
def dictionary():
    return ObjectDictionary(build_test_objects(), NODE_ID)


def test_keys_are_formatted_as_index_and_subindex():
    assert format_key(make_key(0x607D, 2)) == "0x607D:2"
    assert format_key(make_key(0x6040)) == "0x6040"


@pytest.mark.parametrize(
    ("index", "subindex", "expected_cob_id"),
    [
        (0x1005, 0, 0x080),
        (0x1014, 0, 0x085),
        (0x1200, 1, 0x605),
        (0x1200, 2, 0x585),
        (0x1400, 1, 0x205),
        (0x1401, 1, 0x8000_0305),
        (0x1800, 1, 0x185),
        (0x1801, 1, 0x8000_0285),
    ],
)
def test_default_cob_ids_follow_the_predefined_connection_set(
    dictionary, index, subindex, expected_cob_id
):
    assert dictionary[make_key(index, subindex)] == expected_cob_id


def test_absent_optional_object_reads_as_zero(dictionary):
    assert dictionary[make_key(0x1019)] == 0


def test_reader_takes_precedence_except_in_raw_access(dictionary):
    dictionary.register_readers({CHOICE_KEY: lambda: 7})
    dictionary.register_readers({HEARTBEAT_KEY: lambda: 8})
    dictionary.set_raw_values({CHOICE_KEY: 3})
    assert (dictionary[CHOICE_KEY], dictionary[HEARTBEAT_KEY]) == (7, 8)
    assert dictionary.get_raw_value(CHOICE_KEY) == 3


@pytest.mark.parametrize(
    ("index", "value", "expected_abort_code"),
    [
        (0x3000, 0, 0x0602_0000),
        (STATUS_U16, 0, 0x0601_0002),
        (0x1018, 4, 0x0601_0002),
        (EMPTY_TEXT, "text", 0x0601_0002),
        (COMMAND_U16, 0x1_0000, 0x0609_0030),
        (COMMAND_U16, -1, 0x0609_0030),
        (COMMAND_U16, 1.5, 0x0609_0030),
        (CHOICE_U8, 2, 0x0609_0030),
        (LIMITED_I8, 11, 0x0609_0031),
        (LIMITED_I8, -11, 0x0609_0032),
        (PARAMETER_INDICES[DataType.F32], math.nan, 0x0609_0030),
        (PARAMETER_INDICES[DataType.F32], -math.inf, 0x0609_0030),
        (PARAMETER_INDICES[DataType.F32], 1e39, 0x0609_0030),
    ],
)
def test_invalid_write_raises_its_abort_code(dictionary, index, value, expected_abort_code):
    with pytest.raises(ObjectAccessError) as error_info:
        dictionary.check_write(make_key(index), value)
    assert error_info.value.code == expected_abort_code


@pytest.mark.parametrize("value", [-10, 10])
def test_limits_are_inclusive_and_validation_does_not_write(dictionary, value):
    dictionary.check_write(make_key(LIMITED_I8), value)
    assert dictionary[make_key(LIMITED_I8)] == 0


def test_reset_loads_stored_values_only_within_the_key_range(dictionary):
    dictionary.load_stored_values({HEARTBEAT_KEY: 100, CHOICE_KEY: 3})
    assert dictionary[HEARTBEAT_KEY] == 0
    dictionary.reset_values(COMMUNICATION_KEYS)
    assert (dictionary[HEARTBEAT_KEY], dictionary[CHOICE_KEY]) == (100, 1)


def test_new_default_applies_at_once_and_after_a_reset(dictionary):
    dictionary.set_default(CHOICE_KEY, 3)
    assert dictionary[CHOICE_KEY] == 3
    dictionary.reset_values(ALL_KEYS)
    assert dictionary[CHOICE_KEY] == 3


def test_only_storable_values_that_differ_from_the_default_are_saved(dictionary):
    dictionary[CHOICE_KEY] = 3
    dictionary[make_key(COMMAND_U16)] = 9
    assert dictionary.compute_stored_values(ALL_KEYS, save=True) == {CHOICE_KEY: 3}


def test_saving_or_restoring_one_group_retains_the_other(dictionary):
    dictionary.load_stored_values({HEARTBEAT_KEY: 100, CHOICE_KEY: 3})
    dictionary[HEARTBEAT_KEY] = 200
    saved_values = dictionary.compute_stored_values(COMMUNICATION_KEYS, save=True)
    assert saved_values == {HEARTBEAT_KEY: 200, CHOICE_KEY: 3}
    dictionary[CHOICE_KEY] = 3
    assert dictionary.compute_stored_values(APPLICATION_KEYS, save=False) == {HEARTBEAT_KEY: 100}
