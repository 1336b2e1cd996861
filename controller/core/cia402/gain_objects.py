"""Keeps the gain objects under 0x2000 and the control settings consistent."""

from collections.abc import Callable
from dataclasses import replace

from controller.core.cia402.objects import GAIN_NAMES
from controller.core.control_settings import ControlSettings
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, ObjectDictionary
from drivers.canopen_stack.objects import OdValue


class GainObjects:
    def __init__(
        self,
        dictionary: ObjectDictionary,
        control: ControlSettings,
        on_gains_written: Callable[[ControlSettings], None],
    ) -> None:
        self._dictionary = dictionary
        self._control = control
        self._on_gains_written = on_gains_written

    def set_control(self, control: ControlSettings) -> None:
        self._control = control

    def check_write(self, entry_key: int, value: OdValue) -> None:
        try:
            replace(self._control, **{GAIN_NAMES[entry_key]: value})
        except ValueError as error:
            raise ObjectAccessError(AbortCode.INCOMPATIBLE_PARAMETERS, str(error)) from None

    def publish_gains(self) -> None:
        """Pass the objects' current values to `on_gains_written`."""
        gains = {name: self._dictionary[entry_key] for entry_key, name in GAIN_NAMES.items()}
        self._on_gains_written(replace(self._control, **gains))

    def set_defaults(self, control: ControlSettings) -> None:
        """Make `control` both the objects' values and what an NMT reset returns to."""
        for entry_key, name in GAIN_NAMES.items():
            self._dictionary.set_default(entry_key, getattr(control, name))
