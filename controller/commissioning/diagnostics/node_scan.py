"""Finds the nodes on the drive's bus, with SDO reads only."""

import struct
from contextlib import closing

from controller.config.settings import Settings
from controller.realtime.backend import Backend
from drivers.canopen_stack import frames
from drivers.errors import DeviceError
from drivers.linux.can_port import CanLinkState, CanPort
from drivers.linux.clock import sleep_for

_DEVICE_TYPE_REQUEST = struct.pack("<BHB4x", 0x40, 0x1000, 0)
_NODE_IDS = range(1, 128)
_REQUEST_INTERVAL_S = 0.003
_FINAL_REPLY_TIMEOUT_S = 0.1
_FRAMES_PER_READ = 256


def scan_node_ids(settings: Settings, backend: Backend) -> tuple[list[int], CanLinkState] | None:
    """Return the responding node ids and the final link state, or None if the bus cannot open.

    On a bus shared with a master, every request goes to `drive.node_id`: the SDO channels of
    the other nodes belong to the master.
    """
    drive, clock = settings.drive, backend.clock
    responding_ids = set()
    try:
        port = CanPort(drive.interface, backend.open_bus(drive.interface), _FRAMES_PER_READ)
    except DeviceError:
        return None
    with closing(port):
        for node_id in _NODE_IDS:
            queried_id = drive.node_id if settings.shared_bus else node_id
            port.send_frames([(frames.SDO_REQUEST + queried_id, _DEVICE_TYPE_REQUEST)])
            is_last_request = node_id == _NODE_IDS[-1]
            sleep_for(clock, _FINAL_REPLY_TIMEOUT_S if is_last_request else _REQUEST_INTERVAL_S)
            replies = port.read_frames(clock.get_time_ns())
            responding_ids |= {can_id - frames.SDO_REPLY for can_id, _ in replies}
    return sorted(responding_ids.intersection(_NODE_IDS)), port.link_state
