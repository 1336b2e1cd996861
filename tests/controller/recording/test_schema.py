"""Stored names of recorded types, and their migration from format version 1."""

import json
from enum import Enum
from pathlib import Path
from typing import NamedTuple, get_args, get_type_hints

import pytest

from controller.core import commands
from controller.core.signals import Demand
from controller.recording import migrations
from controller.recording.codec import ObjectDecoder, encode_column
from controller.recording.differences import ColumnComparator
from controller.recording.schema import SCHEMAS_BY_CLASS, SCHEMAS_BY_TYPE_ID
from controller.recording.type_schema import define_type
from drivers.adc.scanner import HallScan

VERSION_1_TYPES = json.loads(
    (Path(__file__).parents[2] / "data" / "v0.1.0" / "recording-types.json").read_bytes()
)


def iter_classes(annotation):
    if arguments := get_args(annotation):
        for argument in arguments:
            yield from iter_classes(argument)
    elif isinstance(annotation, type):
        yield annotation


def test_every_project_class_that_a_recorded_field_may_hold_has_a_schema():
    field_classes = {
        field_class
        for record_class in SCHEMAS_BY_CLASS
        if not issubclass(record_class, Enum)
        for annotation in get_type_hints(record_class).values()
        for field_class in iter_classes(annotation)
        if field_class.__module__.startswith(("controller.", "drivers.", "models."))
    }
    assert set(get_args(commands.AxisCommand)) < field_classes <= SCHEMAS_BY_CLASS.keys()
    assert len(SCHEMAS_BY_CLASS) == len(SCHEMAS_BY_TYPE_ID)


def test_renamed_attribute_is_an_error_until_it_is_bound_to_its_stored_name():
    class Renamed(NamedTuple):
        setpoint_mm: float

    with pytest.raises(TypeError, match=r"differ in \['position_mm', 'setpoint_mm'\]"):
        define_type("demand", Renamed, "position_mm")
    schema = define_type("demand", Renamed, "position_mm=setpoint_mm")
    assert schema.stored_names == {"setpoint_mm": "position_mm"}


def test_column_contains_stored_names_and_no_python_names():
    column = encode_column([HallScan(1, 2, [], "rejected")])
    assert column["type"] == "hall_scan"
    assert list(column["fields"]) == ["time_ns", "interval_ns", "fields_mt", "problem"]


@pytest.mark.parametrize(("class_path", "names"), VERSION_1_TYPES.items(), ids=VERSION_1_TYPES)
def test_every_version_1_type_decodes_and_loses_no_field(class_path, names):
    migration = migrations._VERSION_1_TYPES[class_path]
    schema = SCHEMAS_BY_TYPE_ID[migration.type_id]
    if issubclass(schema.python_class, Enum):
        column, count = {"kind": "enum", "type": class_path, "values": names}, len(names)
    else:
        fields = dict.fromkeys(names, encode_column([0]))
        column, count = {"kind": "record", "type": class_path, "fields": fields}, 1
    migrated = migrations.migrate_column(column, count, 1)
    values = ObjectDecoder().decode_column(migrated, count)
    assert {type(value) for value in values} == {schema.python_class}
    assert migration.renamed_fields.keys() <= set(names)
    assert migrated.get("fields", {}).keys() <= set(schema.stored_names.values())


def test_version_1_records_are_migrated_inside_every_kind_of_container():
    values = [{"key": [(1, commands.SineMove(2.0, 0.5, 3)), None, Demand(1.0)]}]
    text = json.dumps(encode_column(values))
    for current, version_1 in {
        '"sine_move"': '"controller.core.commands.Swing"',
        '"cycle_count"': '"cycles"',
        '"demand"': '"controller.core.planner.Demand"',
    }.items():
        assert current in text
        text = text.replace(current, version_1)
    decoder = ObjectDecoder()
    assert decoder.decode_column(migrations.migrate_column(json.loads(text), 1, 1), 1) == values
    assert decoder.mismatched_fields == set()


def test_migration_rejects_an_excessive_record_count_before_allocating():
    column = {"kind": "record", "type": "controller.core.setup.Setup", "fields": {}}
    with pytest.raises(ValueError, match="exceeds the limit"):
        migrations.migrate_column(column, 10**12, 1)


@pytest.mark.parametrize(
    ("field", "ignore_wording", "expected_mask"),
    [
        ("fault_detail", True, [False, True]),
        ("fault_detail", False, [True, True]),
        ("segment_type", True, [True, True]),
    ],
)
def test_only_the_wording_of_messages_may_differ_between_builds(
    field, ignore_wording, expected_mask
):
    recorded, replayed = encode_column(["old text", ""]), encode_column(["new text", "new text"])
    comparator = ColumnComparator(ignore_wording=ignore_wording)
    mask = comparator.compare_columns(f"outputs.{field}", recorded, replayed, 0, 2)
    assert mask.tolist() == expected_mask
