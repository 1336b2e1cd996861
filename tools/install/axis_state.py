"""Plans the state of an installed axis: what it keeps, and what is copied from manual runs."""

from contextlib import suppress
from pathlib import Path

from controller.config.loader import LoadedConfig, load_config
from controller.config.position_model import load_configured_position_model
from controller.config.ranging_config import find_ranging_calibration
from controller.config.rig_state import RigState
from controller.errors import USER_ERRORS
from controller.service.startup import load_stored_parameters
from controller.storage import paths
from controller.storage.files import read_bounded
from controller.storage.state_files import (
    MAX_STATE_FILE_BYTES,
    OWNER_FILE_NAME,
    PARAMETERS_FILE_NAME,
    RANGING_FILE_NAME,
    STATE_FILE_NAMES,
    find_state_file,
    read_file_rig,
    read_owner,
    read_owner_rig,
)
from tools.install.axis_files import choose_backup_directory, get_custom_state_directory
from tools.install.plan import InstallPlan


def _get_installed_path(config: LoadedConfig) -> Path:
    return paths.SYSTEM_CONFIG_DIRECTORY / f"{config.path.stem}.yaml"


def _load_installed_config(plan: InstallPlan, config: LoadedConfig) -> LoadedConfig | None:
    with suppress(*USER_ERRORS):
        return load_config(plan.resolve_path(_get_installed_path(config)))
    return None


def _plan_service_files(
    plan: InstallPlan, config: LoadedConfig, installed_rig: str | None
) -> list[str]:
    """Back up and remove the service's files of the other rig type. Return the retained names."""
    name, rig = config.path.stem, config.settings.rig
    directory, retained_names = paths.SYSTEM_STATE_DIRECTORY / name, []
    backup_directory = choose_backup_directory(plan, name) / f"{name}.state"
    for file_name in STATE_FILE_NAMES:
        if not (path := plan.resolve_path(directory / file_name)).is_file():
            continue
        file_rig: str | None = read_file_rig(path)
        if file_rig in ("unknown", None):
            file_rig = installed_rig or rig
        if file_rig == rig:
            retained_names.append(file_name)
            continue
        plan.add_file(backup_directory / file_name, read_bounded(path, MAX_STATE_FILE_BYTES))
        plan.add_removal(directory / file_name)
        plan.notes.append(f"{path} is from `rig: {file_rig}`, so it moves to {backup_directory}.")
    if read_owner_rig(plan.resolve_path(directory)) not in (rig, None):
        plan.add_removal(directory / OWNER_FILE_NAME)
    return retained_names


def _plan_custom_directory(plan: InstallPlan, config: LoadedConfig, state: RigState) -> None:
    """Make the installed copy a second owner of the rig's directory, unless it has its own."""
    installed_path = _get_installed_path(config)
    if state.find_owned_directory(installed_path):
        return
    state.require_assigned_migration()
    owner = state.build_owner(directory := state.find_directory())
    directory = directory.resolve()
    if read_owner(plan.resolve_path(directory)) not in (None, read_owner(directory)):
        return  # The image has another owner there, so the service selects a directory at startup.
    if str(installed_path) not in owner.configurations:
        configurations = (*owner.configurations, str(installed_path))
        owner = owner.model_copy(update={"configurations": configurations})
    if not plan.resolve_path(directory).exists():
        plan.add_command("install", "-d", "-o", "hallservo", "-g", "hallservo", str(directory))
    plan.add_file(directory / OWNER_FILE_NAME, owner.encode_json())


def _is_same_installation(installed: LoadedConfig | None, config: LoadedConfig) -> bool:
    """Return whether `config` is the installed file, or names the installed state directory."""
    if installed is None or installed.settings.rig != config.settings.rig:
        return False
    if custom_directory := get_custom_state_directory(config):
        return custom_directory == get_custom_state_directory(installed)
    return installed.path.resolve() == config.path.resolve()


def plan_state_files(plan: InstallPlan, config: LoadedConfig) -> None:
    """Copy the rig's state from manual runs. Existing service state takes precedence."""
    settings, name = config.settings, config.path.stem
    service_directory = paths.SYSTEM_STATE_DIRECTORY / name
    custom_directory = get_custom_state_directory(config)
    state = RigState(config, paths.get_user_state_directory(name))
    installed = _load_installed_config(plan, config)
    installed_rig = installed.settings.rig if installed else None
    retained_names = _plan_service_files(plan, config, installed_rig)
    has_service_state = bool(retained_names) and not custom_directory
    if not (has_service_state or _is_same_installation(installed, config)):
        state.require_assigned_files()

    directory = state.find_directory()
    sources = {
        RANGING_FILE_NAME: find_ranging_calibration(settings.ranging, directory, settings.rig)
    }
    if custom_directory:
        _plan_custom_directory(plan, config, state)
        sources = sources if settings.ranging.learned else {}
    else:
        sources[PARAMETERS_FILE_NAME] = find_state_file(directory, PARAMETERS_FILE_NAME)
    unassigned_files = [] if settings.simulated else state.list_unassigned_files()
    parameters_directory = directory if custom_directory else plan.resolve_path(service_directory)
    has_parameters = bool(custom_directory) or PARAMETERS_FILE_NAME in retained_names
    for file_name, source in sources.items():
        if not (source and source.is_file()):
            continue
        target, content = service_directory / file_name, read_bounded(source, MAX_STATE_FILE_BYTES)
        if file_name in retained_names:
            if plan.resolve_path(target).read_bytes() != content:
                plan.notes.append(f"{target} already exists, so {source} is not copied.")
        elif source in unassigned_files:
            plan.notes.append(f"{source} names no rig, so it is not copied.")
        elif (file_rig := read_file_rig(source)) not in (settings.rig, "unknown", None):
            plan.notes.append(f"{source} is from `rig: {file_rig}`, so it is not copied.")
        else:
            plan.add_file(target, content)
            if file_name == PARAMETERS_FILE_NAME:
                parameters_directory, has_parameters = directory, True
    if has_parameters:
        model = load_configured_position_model(settings)
        load_stored_parameters(settings, model, parameters_directory)
