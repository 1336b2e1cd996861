"""Applies a replay's --config, --model and --set to the recorded configuration and state."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from controller.config import validation
from controller.config.collision_config import load_collision_config
from controller.config.dotted_keys import apply_overrides, flatten_settings
from controller.config.loader import load_config
from controller.config.position_model import check_position_model
from controller.config.settings import Settings
from controller.config.yaml_parser import YamlDocument, format_key_path, parse_scalar
from controller.core.axis_config import AxisConfig
from controller.core.cia402.objects import GAIN_NAMES
from controller.core.components import Snapshot
from controller.core.control_settings import ControlSettings
from controller.core.machine import Machine, get_component_name
from controller.core.settings import AxisParameters
from controller.errors import HallservoError
from controller.recording.header import dump_settings_yaml
from controller.recording.reader import RecordingReader
from controller.storage.position_model_file import read_position_model
from controller.storage.ranging_file import read_ranging_calibration
from drivers.canopen_stack.object_dictionary import ObjectDictionaryState

_OPEN_LOOP_NOTE = "The stage's response is not re-simulated: sensor inputs are the recorded ones."
_MODEL_KEYS = ("hall.model", "collision.model", "ranging.learned")
_OVERRIDABLE_KEYS = (
    "control.", "limits.", *_MODEL_KEYS, "master.timeout_s", "master.set_point_timeout_s",
    "collision.reaction", "collision.back_off_mm", "collision.method", "ranging.method",
    "ranging.thinnest_mm",
)  # fmt: skip


def _parse_settings(values: dict[str, Any], source_name: str) -> Settings:
    try:
        return validation.validate_settings(values)
    except validation.SettingsValidationError as error:
        key_path, message = error.errors[0]
        raise HallservoError(f"{source_name}: {format_key_path(key_path)} {message}") from None


def _apply_assignment(values: dict[str, Any], assignment: str) -> str:
    """Store a `KEY=VALUE` assignment in `values`, and return its key."""
    key, separator, text = map(str.strip, assignment.partition("="))
    section, _, name = key.partition(".")
    if not separator or not key.startswith(_OVERRIDABLE_KEYS):
        keys = ", ".join(prefix + "*" * prefix.endswith(".") for prefix in _OVERRIDABLE_KEYS)
        raise HallservoError(f"--set {assignment}: expected KEY=VALUE. A replay can change {keys}.")
    values.setdefault(section, {})[name] = parse_scalar(text)
    return key


class ReplayOverrides:
    """Overrides the keys that are assigned, or that differ from the recorded configuration."""

    def __init__(
        self,
        recording: RecordingReader,
        recorded_config: AxisConfig,
        config_path: Path | None,
        assignments: Sequence[str],
    ) -> None:
        source_name = f"{recording.path}'s configuration"
        values = YamlDocument(recording.header.configuration, source_name).values
        settings = _parse_settings(values, source_name)
        recorded_values = flatten_settings(settings)
        available_model_keys: set[str] = set()
        self.notes = [_OPEN_LOOP_NOTE]
        if config_path:
            settings = load_config(config_path).settings
            # The board's model files may not exist on this machine. The recorded models then apply.
            model_paths = {
                key: path
                for key, path in flatten_settings(settings).items()
                if key in _MODEL_KEYS and path
            }
            available_model_keys = {key for key, path in model_paths.items() if path.exists()}
            self.notes += [
                f"{path} does not exist here, so the recorded {key} is used."
                for key, path in model_paths.items()
                if key not in available_model_keys
            ]
            values = YamlDocument(dump_settings_yaml(settings), str(config_path)).values
        assigned_keys = {_apply_assignment(values, assignment) for assignment in assignments}
        self._settings = settings = _parse_settings(values, "--set")
        new_values = flatten_settings(settings)
        changed_keys = {key for key in new_values if new_values[key] != recorded_values.get(key)}
        changed_keys -= set(_MODEL_KEYS)
        overridable_keys = {key for key in changed_keys if key.startswith(_OVERRIDABLE_KEYS)}
        self._overridden_keys = overridable_keys | assigned_keys | available_model_keys
        # The remaining keys take effect upstream of the recorded inputs.
        if ignored_keys := sorted(changed_keys - self._overridden_keys):
            self.notes.append(f"A replay cannot show the effect of {', '.join(ignored_keys)}.")
        self.changes = [
            f"{key} = {new_values[key]}" for key in sorted(self._overridden_keys - set(_MODEL_KEYS))
        ]
        self._reset_components: set[str] = set()
        master = self._apply_section_overrides("master", recorded_config.master)
        self.axis_config = replace(recorded_config, master=master)
        self._apply_position_model_override()
        self._apply_collision_overrides()
        self._apply_ranging_overrides()

    def restore_machine(self, snapshot: Snapshot) -> Machine:
        """Components that depend on a changed model start from their initial state."""
        axis_name = get_component_name(0, "axis")
        dictionary_name = get_component_name(0, "dictionary")
        recorded = snapshot[axis_name].parameters
        parameters = AxisParameters(
            self._apply_section_overrides("control", recorded.control),
            self._apply_section_overrides("limits", recorded.limits),
            self.axis_config.parameters.calibrated_range_mm,
        )
        states = {
            name: state for name, state in snapshot.items() if name not in self._reset_components
        }
        states[axis_name] = replace(snapshot[axis_name], parameters=parameters)
        states[dictionary_name] = self._override_gains(states[dictionary_name], parameters.control)
        machine = Machine([self.axis_config])
        machine.restore_snapshot(machine.get_snapshot() | states)
        return machine

    def _override_gains(
        self, recorded: ObjectDictionaryState, control: ControlSettings
    ) -> ObjectDictionaryState:
        """An overridden gain also replaces the default and the stored value of its object."""
        gains = {
            entry_key: getattr(control, name)
            for entry_key, name in GAIN_NAMES.items()
            if f"control.{name}" in self._overridden_keys
        }
        stored_values = {
            key: value for key, value in recorded.stored_values.items() if key not in gains
        }
        return ObjectDictionaryState(
            defaults=recorded.defaults | gains,
            stored_values=stored_values,
            values=recorded.values | gains,
        )

    def _apply_section_overrides(self, section: str, recorded: Any) -> Any:
        requested = getattr(self._settings, section)
        names = [
            key.partition(".")[2] for key in self._overridden_keys if key.startswith(f"{section}.")
        ]
        overrides = {name: getattr(requested, name) for name in names if hasattr(recorded, name)}
        try:
            return apply_overrides(recorded, overrides)
        except ValueError as error:
            raise HallservoError(f"{section}.{error}") from None

    def _reset_component(self, component_name: str, description: str) -> None:
        self._reset_components.add(component_name)
        self.changes.append(description)

    def _apply_position_model_override(self) -> None:
        path, axis_config = self._settings.hall.model, self.axis_config
        if "hall.model" not in self._overridden_keys or path is None:
            return
        model = read_position_model(path)
        if model.content != axis_config.position_model:
            check_position_model(model, self._settings)
            parameters = replace(axis_config.parameters, calibrated_range_mm=model.range_mm)
            self.axis_config = replace(
                axis_config, position_model=model.content, parameters=parameters
            )
            estimator_name = get_component_name(0, "hall_estimator")
            self._reset_component(estimator_name, f"the position model {path}")

    def _apply_collision_overrides(self) -> None:
        settings, recorded = self._settings, self.axis_config.collision
        model = recorded.model
        if "collision.model" in self._overridden_keys:
            model = load_collision_config(settings).model
        collision = replace(self._apply_section_overrides("collision", recorded), model=model)
        self.axis_config = replace(self.axis_config, collision=collision)
        if model != recorded.model:
            self._reset_components.add("collision")
            self._reset_component(
                "collision_detector", f"the collision model {settings.collision.model}"
            )

    def _apply_ranging_overrides(self) -> None:
        recorded, path = self.axis_config.ranging, self._settings.ranging.learned
        settings = self._apply_section_overrides("ranging", recorded.settings)
        ranging = replace(recorded, settings=settings)
        if "ranging.learned" in self._overridden_keys and path:
            calibration, gains, _ = read_ranging_calibration(path)
            recorded_shape = recorded.settings.wiring.shape
            if calibration.shape != recorded_shape:
                raise HallservoError(
                    f"{path} is for an array of shape {calibration.shape}, but the recorded array "
                    f"has shape {recorded_shape}. Set ranging.learned to a matching calibration."
                )
            if not (recorded.calibration and calibration.is_equivalent(recorded.calibration)):
                ranging = replace(ranging, calibration=calibration, tuning=gains)
                self._reset_component("ranging", f"the ultrasonic calibration {path}")
        if {"ranging.method", "ranging.thinnest_mm"} & self._overridden_keys:
            self._reset_components.add("ranging")
        self.axis_config = replace(self.axis_config, ranging=ranging)
