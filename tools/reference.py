"""Generates the manual's reference tables from the settings, object and fault definitions.

Run `make docs` after changing any of those. tests/test_manual.py fails until then."""

import json
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from pydantic import ConfigDict, create_model

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.core.faults import Fault, FaultReaction
from controller.service.startup import build_configured_object_table
from controller.storage.files import write_atomic
from drivers.canopen_stack import pdo
from drivers.canopen_stack.objects import (
    DataType,
    ObjectType,
    OdEntry,
    OdObject,
    format_key,
    make_key,
)

MARKER = "<!-- `make docs` writes everything below this line. -->\n"
_BOUNDS = {"minimum": "≥", "exclusiveMinimum": ">", "maximum": "≤", "exclusiveMaximum": "<"}


def _format_table(header: Sequence[str], rows: Iterable[Sequence[object]]) -> str:
    def format_row(cells: Sequence[object]) -> str:
        return "| " + " | ".join(" ".join(str(cell).split()) for cell in cells) + " |\n"

    return format_row(header) + "|---" * len(header) + "|\n" + "".join(map(format_row, rows))


def _format_allowed_values(schema: dict[str, Any]) -> str:
    if "anyOf" in schema:
        return _format_allowed_values(schema["anyOf"][0])
    if "enum" in schema:
        return ", ".join(map(str, schema["enum"]))
    return ", ".join(f"{sign} {schema[name]:g}" for name, sign in _BOUNDS.items() if name in schema)


def _format_default(schema: dict[str, Any]) -> str:
    default = json.dumps(schema["default"]).replace('"', "") if "default" in schema else None
    return f"`{default.removesuffix('.0')}`" if default else "required"


def _generate_sections(
    name: str, schema: dict[str, Any], definitions: dict[str, Any]
) -> Iterator[str]:
    rows, subsections = [], []
    for member, member_schema in schema["properties"].items():
        path = f"{name}.{member}".lstrip(".")
        if "$ref" in member_schema:
            subsections.append((path, member_schema["$ref"]))
            continue
        if reference := member_schema.get("items", {}).get("$ref"):
            subsections.append((f"{path}[]", reference))
        default, allowed = _format_default(member_schema), _format_allowed_values(member_schema)
        rows.append((f"`{member}`", default, allowed, member_schema.get("description", "")))
    description = f"{schema['description']}\n\n" if "description" in schema else ""
    yield f"### {f'`{name}`' if name else 'Top level'}\n\n{description}"
    yield _format_table(("Key", "Default", "Allowed", "Meaning"), rows) + "\n"
    for path, reference in subsections:
        yield from _generate_sections(path, definitions[reference.rpartition("/")[2]], definitions)


def render_settings_tables() -> str:
    config = ConfigDict(use_attribute_docstrings=True)
    root_model = create_model("Root", __config__=config, root=Settings)
    definitions = root_model.model_json_schema()["$defs"]
    return "".join(_generate_sections("", definitions["Settings"], definitions))


def _build_object_row(entry_key: int, name: str, entry: OdEntry) -> tuple[object, ...]:
    access = entry.access + ", PDO" * entry.mappable + ", stored" * entry.storable
    default = "" if entry.access != "rw" or entry.data_type is DataType.F32 else entry.default
    if entry_key < make_key(0x2000) and isinstance(default, int) and default > 9:
        default = f"0x{default:X}" + " + node" * entry.adds_node_id
    return format_key(entry_key), name, entry.data_type.name, access, default, entry.description


def _build_object_rows(od_object: OdObject) -> Iterator[tuple[object, ...]]:
    if od_object.object_type is ObjectType.VARIABLE:
        yield _build_object_row(make_key(od_object.index), od_object.name, od_object.entries[0])
    elif od_object.object_type is ObjectType.ARRAY:
        name = f"{od_object.name}, and the next sub-indices"
        yield _build_object_row(make_key(od_object.index, 1), name, od_object.entries[1])
    else:
        for subindex, entry in sorted(od_object.entries.items())[1:]:
            name = f"{od_object.name}: {entry.name}"
            yield _build_object_row(make_key(od_object.index, subindex), name, entry)


def render_object_table() -> str:
    table = build_configured_object_table(apply_overrides(Settings(), {"ranging.enabled": True}))
    rows = [
        row
        for od_object in sorted(table, key=lambda od_object: od_object.index)
        if make_key(od_object.index) not in pdo.PARAMETER_KEYS
        for row in _build_object_rows(od_object)
    ]
    header = ("Object", "Name", "Type", "Access", "Default", "Unit and meaning")
    return _format_table(header, rows) + "\n"


def render_fault_tables() -> str:
    faults, warnings = [], []
    for fault in sorted(Fault, key=lambda fault: fault.code):
        emcy_code = f"0x{fault.emcy_code:04X}" if fault.emcy_code else "none"
        common_cells = (fault.code, f"`{fault.name}`", emcy_code, fault.cause)
        if fault.reaction is FaultReaction.WARN:
            warnings.append((*common_cells, fault.remedy))
        else:
            faults.append((*common_cells, fault.reaction.value, fault.remedy))
    common_header = ("No.", "Name", "EMCY", "Cause")
    return (
        f"### Faults\n\n{_format_table((*common_header, 'The axis', 'Remedy'), faults)}\n"
        f"### Warnings\n\n{_format_table((*common_header, 'Remedy'), warnings)}\n"
    )


PAGE_RENDERERS = {
    "configuration.md": render_settings_tables,
    "canopen.md": render_object_table,
    "faults.md": render_fault_tables,
}


def render_page(page: Path) -> str:
    preamble = page.read_text(encoding="utf-8").partition(MARKER)[0]
    return f"{preamble}{MARKER}\n{PAGE_RENDERERS[page.name]().rstrip()}\n"


if __name__ == "__main__":
    for name in PAGE_RENDERERS:
        write_atomic(Path("docs", name), render_page(Path("docs", name)).encode())
