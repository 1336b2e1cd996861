"""Binds the stored names of a recorded type to the attributes of its Python class."""

import dataclasses
from enum import Enum
from typing import Any, NamedTuple


class TypeSchema(NamedTuple):
    type_id: str
    python_class: Any
    stored_names: dict[str, str]
    """The stored name of each field or enumeration member, in the order of the class."""


def _get_attribute_names(python_class: Any) -> list[str]:
    if issubclass(python_class, Enum):
        return list(python_class.__members__)
    if issubclass(python_class, tuple):
        return list(python_class._fields)
    return [field.name for field in dataclasses.fields(python_class)]


def define_type(type_id: str, python_class: type, fields: str) -> TypeSchema:
    """`fields` has one word per field: `stored_name`, or `stored_name=attribute` if they differ.

    It must cover the class exactly, so that a renamed or added attribute fails at import.
    """
    stored_names = {word.rpartition("=")[2]: word.partition("=")[0] for word in fields.split()}
    attributes = _get_attribute_names(python_class)
    if mismatched := stored_names.keys() ^ attributes:
        raise TypeError(
            f"{python_class.__name__} and its schema {type_id!r} differ in {sorted(mismatched)}. "
            "Update controller/recording/schema.py."
        )
    return TypeSchema(type_id, python_class, {name: stored_names[name] for name in attributes})


def define_public_type(type_id: str, python_class: type) -> TypeSchema:
    """For a class whose attribute names are fixed public names: YAML keys or fault names."""
    return define_type(type_id, python_class, " ".join(_get_attribute_names(python_class)))
