"""Reads and checks every file that an axis needs, before any device is opened."""

from importlib.metadata import version
from pathlib import Path

from controller.config import budget
from controller.config.collision_config import load_collision_config
from controller.config.position_model import check_position_model
from controller.config.ranging_config import load_ranging_config
from controller.config.settings import Settings
from controller.config.stored_parameters import load_stored_values
from controller.core.axis_config import AxisConfig
from controller.core.cia402.objects import build_object_table
from controller.core.settings import AxisParameters
from controller.storage.eds_file import load_device_description
from drivers.canopen_stack.object_dictionary import ObjectDictionary
from drivers.canopen_stack.objects import OdObject
from drivers.cia402_drive.cyclic import get_drive_can_ids
from drivers.cia402_drive.device_description import DeviceDescription
from models.position.model import PositionModel


def find_missing_devices(settings: Settings) -> list[str]:
    if settings.simulated:
        return []
    missing = [chip.device for chip in settings.hall.chips if not Path(chip.device).exists()]
    missing += [name for name in settings.bitrates if not Path("/sys/class/net", name).exists()]
    return missing


def build_configured_object_table(settings: Settings) -> list[OdObject]:
    parameters = AxisParameters(settings.control, settings.limits, None)
    return build_object_table(parameters, version("hallservo"), settings.ranging)


def _list_reserved_cob_ids(settings: Settings) -> list[int]:
    return sorted(get_drive_can_ids(settings.drive)) if settings.shared_bus else []


def load_stored_parameters(
    settings: Settings, model: PositionModel | None, state_directory: Path
) -> dict[int, int | float]:
    dictionary = ObjectDictionary(build_configured_object_table(settings), settings.master.node_id)
    travel_mm = None
    if model:
        travel_mm = AxisParameters(settings.control, settings.limits, model.range_mm).travel_mm
    return load_stored_values(
        state_directory, settings.rig, dictionary, travel_mm, _list_reserved_cob_ids(settings)
    )


def build_axis_config(
    settings: Settings, model: PositionModel | None, state_directory: Path | None
) -> AxisConfig:
    if model:
        check_position_model(model, settings)
    range_mm = model.range_mm if model else None
    stored_values = {}
    if state_directory:
        stored_values = load_stored_parameters(settings, model, state_directory)
    return AxisConfig(
        version=version("hallservo"),
        period_ns=settings.loop.period_ns,
        max_pause_ns=budget.compute_max_pause_ns(settings),
        parameters=AxisParameters(settings.control, settings.limits, range_mm),
        master=settings.master,
        drive_cob_ids=tuple(_list_reserved_cob_ids(settings)),
        stored_values=stored_values,
        position_model=model.content if model else None,
        ranging=load_ranging_config(settings.ranging, state_directory, settings.rig),
        collision=load_collision_config(settings),
    )


def load_drive_description(settings: Settings) -> DeviceDescription:
    """Without an EDS, return an empty description: the standard objects are then probed by SDO."""
    path = settings.drive.eds or (settings.simulator.drive.eds if settings.simulated else None)
    return load_device_description(path, settings.drive.node_id) if path else DeviceDescription()
