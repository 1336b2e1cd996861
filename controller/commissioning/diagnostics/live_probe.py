"""Probes a drive on its bus with SDO reads only: no write, NMT command or PDO is sent."""

from collections.abc import Callable
from contextlib import ExitStack, suppress

from controller.commissioning.diagnostics.drive_probe import DriveProbeResult, assess_drive
from controller.config.settings import Settings
from controller.realtime.backend import Backend, create_hardware_backend
from controller.service.drive_manager import SDO_TIMEOUT_S, create_drive_client, format_link_hint
from controller.service.instance_lock import acquire_drive_lock
from controller.service.startup import load_drive_description
from controller.simulation.backend import create_simulated_backend
from controller.simulation.simulation import create_simulation
from drivers.canopen_stack import communication as comm
from drivers.canopen_stack import frames
from drivers.canopen_stack.frames import CanFrame
from drivers.cia402_drive.object_source import LiveObjectSource
from drivers.cia402_drive.sdo_client import (
    DriveSdoClient,
    FrameExchange,
    SdoAbortError,
    SdoTimeoutError,
)
from drivers.errors import DeviceError
from drivers.linux.can_port import CanPort
from drivers.linux.clock import sleep_for

_POLL_INTERVAL_S = 0.0005
_FRAMES_PER_POLL = 256


def _probe_with_client(client: DriveSdoClient, settings: Settings) -> DriveProbeResult:
    result = assess_drive(LiveObjectSource(client), settings)
    if not client.description.product:
        with suppress(SdoAbortError):
            name = client.read_bytes(comm.DEVICE_NAME).decode("ascii", "ignore")
            result.drive = "".join(filter(str.isprintable, name)) or result.drive
    eds_vendor_id = None
    if not client.description.is_generic:
        eds_vendor_id = client.description.entries[comm.VENDOR_ID].default
    if eds_vendor_id and result.vendor_id not in (None, eds_vendor_id):
        result.notes.append(
            f"drive.eds has the vendor id 0x{eds_vendor_id:X}, but the drive reports "
            f"0x{result.vendor_id:X}. Check that the file belongs to this drive."
        )
    if client.description.is_generic and result.usable:
        result.notes.append(
            "SDO reads cannot show which objects are writable or PDO-mappable. Set drive.eds to "
            "check that too."
        )
    return result


def _create_sdo_exchange(port: CanPort, backend: Backend, node_id: int) -> FrameExchange:
    clock = backend.clock

    def exchange_frames(
        frame: CanFrame, is_reply: Callable[[CanFrame], bool] | None
    ) -> CanFrame | None:
        port.send_frames([frame])
        deadline_ns = clock.get_time_ns() + SDO_TIMEOUT_S * 1e9
        while is_reply and clock.get_time_ns() < deadline_ns:
            sleep_for(clock, _POLL_INTERVAL_S)
            for reply in port.read_frames(clock.get_time_ns()):
                if reply[0] == frames.SDO_REPLY + node_id and is_reply(reply):
                    return reply
        return None

    return exchange_frames


def probe_live_drive(settings: Settings, backend: Backend | None = None) -> DriveProbeResult:
    """Needs no sensors and no model. Raises DeviceError if the drive is unreachable."""
    drive, description = settings.drive, load_drive_description(settings)
    with ExitStack() as exit_stack:
        if backend is None and settings.simulated:
            backend = create_simulated_backend(create_simulation(settings))
        elif backend is None:
            # A drive has one SDO channel, which a running service needs for itself.
            acquire_drive_lock(settings, exit_stack)
            backend = create_hardware_backend(settings.loop)
        port = CanPort(drive.interface, backend.open_bus(drive.interface), _FRAMES_PER_POLL)
        exit_stack.callback(port.close)
        exchange_frames = _create_sdo_exchange(port, backend, drive.node_id)
        client = create_drive_client(settings, description, exchange_frames)
        try:
            return _probe_with_client(client, settings)
        except SdoTimeoutError as timeout_error:
            link_hint = format_link_hint(port.link_state, settings)
            raise DeviceError(f"{timeout_error}{link_hint}") from None
