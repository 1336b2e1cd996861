"""Loads the stored parameters, with the checks that a master's writes of them must pass."""

from collections.abc import Collection
from pathlib import Path

from controller.storage.parameters import load_parameters
from controller.storage.state_files import RigType
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack import communication, frames, pdo
from drivers.canopen_stack.error_control import ErrorControl
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError, ObjectDictionary
from drivers.canopen_stack.objects import make_key


def _check_pdo_parameter(
    dictionary: ObjectDictionary, pdos: pdo.PdoService, entry_key: int
) -> None:
    """Check the value in the state in which a master remaps a PDO: disabled, with a count of 0."""
    index = entry_key >> 8
    cob_id_key = make_key(index & ~pdo.MAPPING_OFFSET, pdo.COB_ID)
    count_key = make_key(index | pdo.MAPPING_OFFSET)
    values = {key: dictionary[key] for key in (entry_key, cob_id_key, count_key)}
    dictionary.set_raw_values({cob_id_key: values[cob_id_key] | pdo.DISABLED, count_key: 0})
    pdos.check_write(entry_key, values[entry_key])
    if index & pdo.MAPPING_OFFSET:
        pdos.check_write(count_key, values[count_key])
    dictionary.set_raw_values(values)


def _check_position_limit(
    dictionary: ObjectDictionary, travel_mm: tuple[float, float], entry_key: int
) -> None:
    min_mm, max_mm = dictionary[p402.MIN_POSITION] / 1e3, dictionary[p402.MAX_POSITION] / 1e3
    if entry_key == p402.MAX_POSITION and max_mm < (bound_mm := max(min_mm, travel_mm[0])):
        reason = f"{max_mm:g} mm is below the lower limit of {bound_mm:g} mm"
        raise ObjectAccessError(AbortCode.MAXIMUM_BELOW_MINIMUM, reason)
    if entry_key == p402.MIN_POSITION and min_mm > (bound_mm := min(max_mm, travel_mm[1])):
        reason = f"{min_mm:g} mm is above the upper limit of {bound_mm:g} mm"
        raise ObjectAccessError(AbortCode.MAXIMUM_BELOW_MINIMUM, reason)


def load_stored_values(
    state_directory: Path,
    rig: RigType,
    dictionary: ObjectDictionary,
    travel_mm: tuple[float, float] | None,
    reserved_cob_ids: Collection[int],
) -> dict[int, int | float]:
    """`dictionary` is modified. `travel_mm` is None if there is no position model."""
    pdos, error_control = pdo.PdoService(dictionary, reserved_cob_ids), ErrorControl(dictionary)

    def check_entry(entry_key: int) -> None:
        value = dictionary[entry_key]
        error_control.check_write(entry_key, value)
        if entry_key in pdo.PARAMETER_KEYS:
            _check_pdo_parameter(dictionary, pdos, entry_key)
        elif entry_key == communication.SYNC_ID and value != frames.SYNC:
            pdos.check_cob_id(value)
        elif travel_mm:
            _check_position_limit(dictionary, travel_mm, entry_key)

    return load_parameters(state_directory, rig, dictionary, check_entry)
