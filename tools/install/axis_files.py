"""Plans the copying of an axis's configuration files to the system directories."""

import json
from collections.abc import Iterator
from datetime import datetime
from pathlib import Path

import yaml

from controller.config.dotted_keys import flatten_settings
from controller.config.loader import LoadedConfig
from controller.config.yaml_parser import replace_no_break_spaces
from controller.errors import HallservoError
from controller.storage.files import read_bounded
from controller.storage.paths import SYSTEM_CONFIG_DIRECTORY, SYSTEM_STATE_DIRECTORY
from controller.storage.state_files import RANGING_FILE_NAME
from controller.storage.text_encoding import decode_text, detect_encoding
from tools.install.plan import InstallPlan
from tools.install.systemd_units import is_hidden_by_sandbox

_MAX_BYTES = 256 * 2**20
_SIDECAR_SUFFIXES = {
    "hall.model": ".onnx",
    "files.calibration": ".calibration.yaml",
    "files.gains": ".gains.yaml",
}
_STATE_KEY = "files.state"
_RANGING_CALIBRATION_KEY = "ranging.learned"


def _iterate_scalars(
    node: yaml.Node | None, key: str = ""
) -> Iterator[tuple[str, yaml.ScalarNode]]:
    """Yield (dotted key, node) for each scalar in nested mappings, in document order."""
    if isinstance(node, yaml.ScalarNode):
        yield key, node
    elif isinstance(node, yaml.MappingNode):
        for name, value in node.value:
            yield from _iterate_scalars(value, f"{key}.{name.value}".removeprefix("."))


def _replace_yaml_paths(content: bytes, paths: dict[str, Path]) -> bytes:
    """Replace the value of each key in `paths`, and preserve all other text of `content`."""
    text = original_text = decode_text(content)
    documents = yaml.compose_all(replace_no_break_spaces(text))
    nodes = [pair for document in documents for pair in _iterate_scalars(document)]
    # Reverse order keeps the offsets of the remaining nodes valid.
    for key, node in reversed(nodes):
        is_path_key = key in paths and not node.tag.endswith(":null")
        if is_path_key and Path(node.value) != paths[key]:
            value = json.dumps(str(paths[key]), ensure_ascii=False)
            if node.style in ("|", ">"):
                # The span of a block scalar includes its final newline.
                value += "\n"
            text = text[: node.start_mark.index] + value + text[node.end_mark.index :]
    if text == original_text:
        return content
    encoded = text.encode(detect_encoding(content) or "utf-8", errors="replace")
    # The original encoding may lack a character of a new path.
    return encoded if decode_text(encoded) == text else text.encode()


def get_custom_state_directory(config: LoadedConfig) -> Path | None:
    """Return files.state if it is outside the default directories and visible to the service."""
    if config.settings.files.state is None:
        return None
    directory = config.settings.files.state.resolve()
    default_directories = (
        config.path.parent.resolve(),
        SYSTEM_CONFIG_DIRECTORY,
        SYSTEM_STATE_DIRECTORY,
    )
    is_default = any(map(directory.is_relative_to, default_directories))
    return None if is_default or is_hidden_by_sandbox(directory) else directory


def _collect_axis_files(config: LoadedConfig) -> dict[Path, bytes]:
    """Return each file's content, keyed by its path relative to SYSTEM_CONFIG_DIRECTORY."""
    name = config.path.stem
    flat_settings = flatten_settings(config.settings)
    sources = {key: value for key, value in flat_settings.items() if isinstance(value, Path)}
    sources |= {"files.calibration": config.calibration_path, "files.gains": config.gains_path}
    # The service writes to these two paths, so they cannot be in /etc.
    paths = {
        _STATE_KEY: get_custom_state_directory(config) or SYSTEM_STATE_DIRECTORY / name,
        _RANGING_CALIBRATION_KEY: SYSTEM_STATE_DIRECTORY / name / RANGING_FILE_NAME,
    }
    files = {Path(f"{name}.yaml"): read_bounded(config.path, _MAX_BYTES)}
    for key, source in sources.items():
        if key in _SIDECAR_SUFFIXES:
            paths[key] = Path(name + _SIDECAR_SUFFIXES[key])
        elif key not in paths:
            paths[key] = Path(f"{name}.files", key.replace(".", "-"), source.name)
        is_absent = key in ("files.calibration", "files.gains") and not source.exists()
        if not (paths[key].is_absolute() or is_absent):
            files[paths[key]] = read_bounded(source, _MAX_BYTES)
    for path, content in files.items():
        if path.parent == Path() and path.suffix == ".yaml":
            files[path] = _replace_yaml_paths(content, paths)
    return files


def _read_installed_files(directory: Path, name: str) -> dict[Path, bytes]:
    paths = [directory / (name + suffix) for suffix in (".yaml", *_SIDECAR_SUFFIXES.values())]
    paths += sorted((directory / f"{name}.files").rglob("*"))
    paths = [path for path in paths if path.is_file()]
    return {path.relative_to(directory): read_bounded(path, _MAX_BYTES) for path in paths}


def choose_backup_directory(plan: InstallPlan, name: str) -> Path:
    directory = SYSTEM_CONFIG_DIRECTORY / "backups" / f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    while plan.resolve_path(directory).exists():
        directory = directory.with_name(f"{directory.name}+")
    return directory


def plan_config_files(plan: InstallPlan, config: LoadedConfig, replace: bool) -> None:
    """Replace all of an axis's files or none: mixed versions would give wrong positions."""
    name, directory = config.path.stem, plan.resolve_path(SYSTEM_CONFIG_DIRECTORY)
    required_files = _collect_axis_files(config)
    installed_files = _read_installed_files(directory, name)
    differing_paths = [
        str(path)
        for path, content in installed_files.items()
        if required_files.get(path) != content
    ]
    if differing_paths:
        if not replace:
            raise HallservoError(
                f"{directory} contains another version of {name} ({', '.join(differing_paths)}), "
                "so nothing was changed. Add --replace to back it up and install this version."
            )
        backup_directory = choose_backup_directory(plan, name)
        for path, content in installed_files.items():
            plan.add_file(backup_directory / path, content)
        plan.notes.append(
            f"To roll back: sudo hallservo install --replace {backup_directory / name}.yaml"
        )
        # The main file is removed first and written last, so that the service cannot start with
        # mixed versions after a power failure.
        for path in installed_files:
            plan.add_removal(SYSTEM_CONFIG_DIRECTORY / path)
    for path, content in reversed(required_files.items()):
        plan.add_file(SYSTEM_CONFIG_DIRECTORY / path, content)
