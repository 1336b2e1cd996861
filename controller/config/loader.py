"""Loads a configuration, and merges in the sidecar files that `calibrate` and `tune` write."""

from dataclasses import dataclass, fields, is_dataclass, replace
from pathlib import Path
from typing import Any, TypeVar

from controller.config import validation
from controller.config.conflicts import find_conflicts
from controller.config.settings import Settings
from controller.config.sidecar_files import (
    check_sidecar_file,
    encode_sidecar,
    is_marked_simulated,
    read_document,
)
from controller.config.yaml_parser import KeyPath, format_key_path
from controller.errors import HallservoError
from controller.storage.files import write_atomic

_MAX_REPORTED_ERRORS = 10

_Section = TypeVar("_Section")


@dataclass(frozen=True)
class LoadedConfig:
    path: Path
    settings: Settings
    explicit_keys: frozenset[str]
    """The keys in the main file, which take precedence over those in the sidecar files."""
    simulates_hardware: bool = False
    """The file describes a real rig, and `--sim` replaces it."""

    @property
    def model_path(self) -> Path:
        return self.settings.hall.model or self.path.with_suffix(".onnx")

    @property
    def calibration_path(self) -> Path:
        return self.settings.files.calibration or self.path.with_suffix(".calibration.yaml")

    @property
    def gains_path(self) -> Path:
        return self.settings.files.gains or self.path.with_suffix(".gains.yaml")


def _merge_mappings(base: dict[str, Any], overrides: dict[str, Any]) -> dict[str, Any]:
    merged = base | overrides
    for name, value in base.items():
        if isinstance(value, dict) and isinstance(overrides.get(name) or {}, dict):
            merged[name] = _merge_mappings(value, overrides.get(name) or {})
    return merged


def _resolve_paths(section: _Section, base_directory: Path) -> _Section:
    """Resolve every path in `section` against `base_directory`, not the working directory."""
    if isinstance(section, Path):
        return base_directory / section.expanduser()
    if not is_dataclass(section) or isinstance(section, type):
        return section
    resolved_values = {
        field.name: _resolve_paths(getattr(section, field.name), base_directory)
        for field in fields(section)
    }
    return replace(section, **resolved_values)


def _build_config_error(
    errors: list[tuple[KeyPath, str]], locations: dict[KeyPath, str], path: Path
) -> HallservoError:
    def get_location(keys: KeyPath) -> str:
        return locations.get(keys) or (get_location(keys[:-1]) if keys else str(path))

    lines = [
        f"{get_location(keys)}: {format_key_path(keys)} {error_message}"
        for keys, error_message in errors[:_MAX_REPORTED_ERRORS]
    ]
    return HallservoError("\n".join(lines))


def load_config(path: Path, simulate: bool = False) -> LoadedConfig:
    """Load what exists, since commissioning creates the rest. See also `load_complete_config`."""
    main_document = read_document(path)
    values = main_document.values | ({"rig": "simulator"} if simulate else {})
    locations = main_document.locations
    files_section = values.get("files")
    for sidecar_type in ("calibration", "gains"):
        name = files_section.get(sidecar_type) if isinstance(files_section, dict) else None
        if isinstance(name, str):
            sidecar_path = _resolve_paths(Path(name), path.parent)
        else:
            sidecar_path = path.with_suffix(f".{sidecar_type}.yaml")
        is_excluded = values.get("rig") != "simulator" and is_marked_simulated(sidecar_path)
        if sidecar_path.exists() and not is_excluded:
            sidecar_document = read_document(sidecar_path)
            values = _merge_mappings(sidecar_document.values, values)
            locations = sidecar_document.locations | locations
    try:
        settings = _resolve_paths(validation.validate_settings(values), path.parent)
    except validation.SettingsValidationError as error:
        raise _build_config_error(error.errors, locations, path) from None
    if conflicts := [
        (tuple(key.split(".")), error_message) for key, error_message in find_conflicts(settings)
    ]:
        raise _build_config_error(list(conflicts), locations, path)
    simulates_hardware = simulate and main_document.values.get("rig") != "simulator"
    learned_path = settings.ranging.learned
    if simulates_hardware and learned_path and not learned_path.exists():
        # Only the real array may create that file.
        settings = replace(settings, ranging=replace(settings.ranging, learned=None))
    explicit_keys = frozenset(map(format_key_path, main_document.locations))
    config = LoadedConfig(path, settings, explicit_keys, simulates_hardware)
    # On the simulator a missing model is not an error: the bundled model is used.
    if config.model_path.exists() or not settings.simulated:
        hall = replace(settings.hall, model=config.model_path)
        config = replace(config, settings=replace(settings, hall=hall))
    return config


def _check_duplicate_keys(config: LoadedConfig) -> None:
    """Reject a key with different values in the two sidecar files: either may be the stale one."""
    paths = (config.calibration_path, config.gains_path)
    if not all(path.exists() for path in paths):
        return
    # The real rig's gains file says nothing about the simulated rig's direction.
    if config.simulates_hardware and is_marked_simulated(config.calibration_path):
        return
    calibration, gains = map(read_document, paths)
    for keys, location in gains.locations.items():
        key = format_key_path(keys)
        if len(keys) != 2 or keys not in calibration.locations or key in config.explicit_keys:
            continue
        section, name = map(str, keys)
        if gains.values[section][name] != calibration.values[section][name]:
            raise HallservoError(
                f"{location}: {key} contradicts {calibration.locations[keys]}. Delete the line "
                "with the older value. `hallservo tune` measures drive.reversed again."
            )


def load_complete_config(path: Path, simulate: bool = False) -> LoadedConfig:
    """Load a configuration to operate with: its sidecar files must be present and consistent."""
    config = load_config(path, simulate)
    check_sidecar_file(config.settings, "calibration", config.calibration_path)
    check_sidecar_file(config.settings, "gains", config.gains_path)
    _check_duplicate_keys(config)
    return config


def write_sidecar_config(
    path: Path, command: str, sections: dict[str, dict[str, Any]], simulated: bool = False
) -> None:
    """Write the results of `command` to a sidecar file, which `load_config` merges in."""
    write_atomic(path, encode_sidecar(command, sections, simulated))
