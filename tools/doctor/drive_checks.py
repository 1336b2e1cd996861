"""Checks that the drive responds and is usable, with SDO reads only."""

from collections.abc import Iterator

from controller.commissioning.diagnostics.live_probe import probe_live_drive
from controller.commissioning.diagnostics.node_scan import scan_node_ids
from controller.config.settings import Settings
from controller.errors import USER_ERRORS
from controller.realtime.backend import Backend
from controller.service.startup import load_drive_description
from drivers.canopen_stack import communication as comm
from drivers.errors import DeviceError
from drivers.linux.can_port import CanLinkState
from tools.doctor.check_result import CheckResult
from tools.running_axes import POWERED_STATE_NAMES


def check_drive(settings: Settings, backend: Backend) -> Iterator[CheckResult]:
    try:
        load_drive_description(settings)
    except USER_ERRORS as error:
        yield CheckResult("drive", "fail", str(error))
        return
    try:
        result = probe_live_drive(settings, backend)
    except DeviceError as error:
        yield _diagnose_sdo_timeout(settings, backend) or CheckResult("drive", "fail", str(error))
        return
    if not result.usable:
        message = f"{result.drive} cannot be used: {result.reason}."
        yield CheckResult("drive", "fail", message, "Run `hallservo probe` for details.")
        return
    yield CheckResult("drive", "ok", f"{result.drive}: {result.reason}.")
    for key, reason in result.settings_needed.items():
        yield CheckResult("drive", "fail", f"{key} is not set: the drive {reason}.", f"Set {key}.")
    if (result.state or "").replace(" ", "_") in POWERED_STATE_NAMES:
        # Configuring the drive would disable it, and release any load that it holds.
        message = f"Another program has enabled the drive: its state is {result.state}."
        remedy = "Support the load, and disable the drive in the vendor's tool."
        yield CheckResult("drive", "fail", message, remedy)
    if result.state == "fault" and result.error_code not in (None, 0, comm.MASTER_LOST):
        message = f"The drive is in fault, with error code 0x{result.error_code:04X}."
        yield CheckResult("drive", "warn", message, "Look that code up in the drive's manual.")
    if settings.drive.encoder_um_per_count is None:
        message = "No encoder is configured, so only `calibrate --manual` can train a model."
        remedy = "If the drive has an encoder, set drive.encoder_um_per_count."
        yield CheckResult("encoder", "warn", message, remedy)


def _diagnose_sdo_timeout(settings: Settings, backend: Backend) -> CheckResult | None:
    """Distinguish a bus without any other node from a wrong `drive.node_id`."""
    if (scan := scan_node_ids(settings, backend)) is None:
        return None
    drive = settings.drive
    node_ids, link_state = scan
    if drive.node_id in node_ids:
        return None
    if node_ids:
        responding_ids = ", ".join(map(str, node_ids))
        message = f"Node {drive.node_id} timed out, but node {responding_ids} responds."
        return CheckResult("drive", "fail", message, "Set drive.node_id to the drive's node id.")
    if link_state is CanLinkState.CONGESTED:
        remedy = (
            f"Switch the drive on, plug its cable into {drive.interface} (two adapters can swap "
            f"names), set it to {drive.bitrate} bit/s, and check that CAN_H and CAN_L are not "
            "crossed and have 120 Ω at each end."
        )
        message = f"No node on {drive.interface} acknowledges the transmitted frames."
        return CheckResult("drive", "fail", message, remedy)
    return None
