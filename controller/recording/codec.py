"""Encodes values as JSON columns, and decodes them, without loss.

A column is a list of values. A column of records holds one column per field, so that a block of
100 ticks costs little more than one tick, and a reader can select the fields that it knows.
docs/formats.md defines each kind of column.

Decoding never imports a module or calls a constructor. It builds only numbers, containers, arrays
and the types listed in schema.py.
"""

import base64
import dataclasses
from collections.abc import Callable, Iterable, Sequence
from enum import Enum
from itertools import accumulate, chain, pairwise, repeat
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from controller.recording.schema import SCHEMAS_BY_CLASS, SCHEMAS_BY_TYPE_ID
from controller.recording.type_schema import TypeSchema

EncodedColumn = dict[str, Any]

_JSON_SCALAR_TYPES = frozenset({type(None), bool, int, str})
_CONTAINER_TYPES: dict[str, Any] = {
    "list": list,
    "tuple": tuple,
    "set": set,
    "frozenset": frozenset,
}
_NUMERIC_DTYPE_KINDS = "biufc"
_MAX_COLUMN_LENGTH = 10_000_000


class IncompatibleRecordingError(Exception):
    """The data are well-formed, but do not match this release's schema."""


def encode_column(values: Sequence[Any]) -> EncodedColumn:
    value_types = set(map(type, values))
    if value_types <= _JSON_SCALAR_TYPES:
        return {"kind": "plain", "values": list(values)}
    if len(value_types) == 1:
        return _encode_homogeneous_column(value_types.pop(), values)
    groups: dict[type, list[Any]] = {}
    for value in values:
        groups.setdefault(type(value), []).append(value)
    group_indices = {value_type: index for index, value_type in enumerate(groups)}
    return {
        "kind": "mixed",
        "which": [group_indices[type(value)] for value in values],
        "parts": list(map(encode_column, groups.values())),
    }


def _encode_homogeneous_column(value_type: Any, values: Sequence[Any]) -> EncodedColumn:
    if value_type is float:
        return {"kind": "float", "data": _encode_base64(np.array(values, "<f8").tobytes())}
    if value_type in (bytes, bytearray):
        data = _encode_base64(b"".join(values))
        return {"kind": value_type.__name__, "lengths": list(map(len, values)), "data": data}
    if value_type is dict or value_type in _CONTAINER_TYPES.values():
        items = encode_column(list(chain.from_iterable(values)))
        column = {"kind": value_type.__name__, "lengths": list(map(len, values)), "items": items}
        if value_type is dict:
            column["values"] = encode_column([item for value in values for item in value.values()])
        return column
    if schema := SCHEMAS_BY_CLASS.get(value_type):
        return _encode_with_schema(schema, values)
    if issubclass(value_type, np.ndarray | np.generic):
        column_kind = "scalar" if issubclass(value_type, np.generic) else "array"
        return {"kind": column_kind, "values": list(map(_encode_array, values))}
    if issubclass(value_type, Path):
        return {"kind": "path", "values": list(map(str, values))}
    raise TypeError(f"{value_type.__qualname__} has no schema, so it cannot be recorded")


def _encode_with_schema(schema: TypeSchema, values: Sequence[Any]) -> EncodedColumn:
    type_id, python_class, stored_names = schema
    if issubclass(python_class, Enum):
        members = [stored_names[member.name] for member in values]
        return {"kind": "enum", "type": type_id, "values": members}
    columns: Iterable[Sequence[Any]] = (
        zip(*values, strict=True)
        if issubclass(python_class, tuple)
        else (list(map(attrgetter(attribute), values)) for attribute in stored_names)
    )
    fields = dict(zip(stored_names.values(), map(encode_column, columns), strict=True))
    return {"kind": "record", "type": type_id, "fields": fields}


def _encode_base64(content: bytes) -> str:
    return base64.b64encode(content).decode()


def _encode_array(array: Any) -> list[Any]:
    if array.dtype.kind not in _NUMERIC_DTYPE_KINDS:
        raise TypeError(f"an array of {array.dtype} cannot be recorded")
    # The memory order determines the summation order of a product, and so its last bit.
    order = "F" if np.isfortran(array) else "C"
    return [array.dtype.str, list(array.shape), order, _encode_base64(array.tobytes(order))]


def _decode_array(dtype: str, shape: list[int], order: Any, data: str) -> Any:
    if np.dtype(dtype).kind not in _NUMERIC_DTYPE_KINDS:
        raise ValueError(f"an array of {dtype} is not numeric")
    return np.frombuffer(base64.b64decode(data), dtype).reshape(shape, order=order).copy(order)


def decode_float_column(column: EncodedColumn) -> Any:
    """Return a column of the kind `float` as an array."""
    return np.frombuffer(base64.b64decode(column["data"]), "<f8")


def check_column_length(count: int) -> None:
    if count > _MAX_COLUMN_LENGTH:
        raise ValueError(f"a column of {count} values exceeds the limit")


def _split_by_lengths(items: Any, lengths: list[int]) -> list[Any]:
    return [items[start:end] for start, end in pairwise(accumulate(lengths, initial=0))]


class ColumnDecoder:
    """Decodes records as dictionaries and enumerations as names, without using the schema."""

    def __init__(self) -> None:
        self._decoders: dict[str, Callable[[EncodedColumn, int], list[Any]]] = {
            "plain": self._decode_plain,
            "float": lambda column, _: decode_float_column(column).tolist(),
            "path": lambda column, _: list(map(Path, column["values"])),
            "array": lambda column, _: [_decode_array(*value) for value in column["values"]],
            "scalar": lambda column, _: [_decode_array(*value)[()] for value in column["values"]],
            "bytes": self._decode_bytes,
            "bytearray": self._decode_bytearrays,
            "dict": self._decode_dicts,
            "mixed": self._decode_mixed,
            "enum": self._decode_enums,
            "record": self._decode_records,
            **dict.fromkeys(_CONTAINER_TYPES, self._decode_containers),
        }

    def decode_column(self, column: EncodedColumn, count: int) -> list[Any]:
        check_column_length(count)
        values = self._decoders[column["kind"]](column, count)
        if len(values) != count:
            raise ValueError(f"a column has {len(values)} values, not {count}")
        return values

    def decode_value(self, column: EncodedColumn) -> Any:
        return self.decode_column(column, 1)[0]

    def _decode_plain(self, column: EncodedColumn, _: int) -> list[Any]:
        return list(column["values"])

    def _decode_bytes(self, column: EncodedColumn, _: int) -> list[Any]:
        return _split_by_lengths(base64.b64decode(column["data"]), column["lengths"])

    def _decode_bytearrays(self, column: EncodedColumn, count: int) -> list[Any]:
        return list(map(bytearray, self._decode_bytes(column, count)))

    def _decode_lists(self, items: EncodedColumn, lengths: list[int]) -> list[Any]:
        return _split_by_lengths(self.decode_column(items, sum(lengths)), lengths)

    def _decode_containers(self, column: EncodedColumn, _: int) -> list[Any]:
        lists = self._decode_lists(column["items"], column["lengths"])
        container_type = _CONTAINER_TYPES[column["kind"]]
        return lists if container_type is list else list(map(container_type, lists))

    def _decode_dicts(self, column: EncodedColumn, _: int) -> list[Any]:
        keys = self._decode_lists(column["items"], column["lengths"])
        values = self._decode_lists(column["values"], column["lengths"])
        return list(map(dict, map(zip, keys, values)))

    def _decode_mixed(self, column: EncodedColumn, _: int) -> list[Any]:
        part_indices = column["which"]
        parts = [
            iter(self.decode_column(part, part_indices.count(index)))
            for index, part in enumerate(column["parts"])
        ]
        return list(map(next, map(parts.__getitem__, part_indices)))

    def _decode_enums(self, column: EncodedColumn, count: int) -> list[Any]:
        return self._decode_plain(column, count)

    def _decode_records(self, column: EncodedColumn, count: int) -> list[Any]:
        fields = {"type": [column["type"]] * count}
        for name, field in column["fields"].items():
            fields[name] = self.decode_column(field, count)
        return [dict(zip(fields, row, strict=True)) for row in zip(*fields.values(), strict=True)]


class ObjectDecoder(ColumnDecoder):
    """Decodes records and enumerations as instances of the classes in the schema."""

    def __init__(self) -> None:
        super().__init__()
        self.mismatched_fields: set[str] = set()
        """Recorded fields that the schema lacks, and schema fields that were not recorded."""

    def _decode_enums(self, column: EncodedColumn, count: int) -> list[Any]:
        type_id, enum_class, stored_names = _get_schema(column)
        members = {stored: enum_class[name] for name, stored in stored_names.items()}
        if unknown := set(column["values"]) - members.keys():
            raise IncompatibleRecordingError(f"this release has no {type_id} {min(unknown)}")
        return [members[name] for name in column["values"]]

    def _decode_records(self, column: EncodedColumn, count: int) -> list[Any]:
        type_id, record_class, stored_names = schema = _get_schema(column)
        recorded = column["fields"]
        self.mismatched_fields.update(
            f"{type_id}.{name}" for name in recorded.keys() ^ stored_names.values()
        )
        columns = [
            self.decode_column(recorded[stored_name], count)
            if stored_name in recorded
            else _create_default_values(schema, attribute, count)
            for attribute, stored_name in stored_names.items()
        ]
        if issubclass(record_class, tuple):
            return list(map(tuple.__new__, repeat(record_class), zip(*columns, strict=True)))
        records = [object.__new__(record_class) for _ in range(count)]
        for attribute, values in zip(stored_names, columns, strict=True):
            for record, value in zip(records, values, strict=True):
                object.__setattr__(record, attribute, value)
        return records


def _get_schema(column: EncodedColumn) -> TypeSchema:
    schema = SCHEMAS_BY_TYPE_ID.get(column["type"])
    if schema is None or issubclass(schema.python_class, Enum) != (column["kind"] == "enum"):
        raise IncompatibleRecordingError(f"this release has no {column['kind']} {column['type']}")
    return schema


def _create_default_values(schema: TypeSchema, attribute: str, count: int) -> list[Any]:
    record_class = schema.python_class
    if not dataclasses.is_dataclass(record_class):
        if attribute in record_class._field_defaults:
            return [record_class._field_defaults[attribute]] * count
    elif (field := record_class.__dataclass_fields__[attribute]).default is not dataclasses.MISSING:
        return [field.default] * count
    elif field.default_factory is not dataclasses.MISSING:
        return [field.default_factory() for _ in range(count)]
    field_name = f"{schema.type_id}.{schema.stored_names[attribute]}"
    raise IncompatibleRecordingError(f"this release needs {field_name}, which was not recorded")
