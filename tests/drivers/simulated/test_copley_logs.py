"""The simulated Copley drive against the vendor's CAN logs of real drives."""

import struct

import numpy as np
import pytest

from controller.storage.eds_file import load_device_description
from drivers.canopen_stack.objects import make_key
from drivers.simulated.can_bus import SimulatedCanBus
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.drive import SimulatedDrive
from drivers.simulated.drive_settings import SimulatedDriveSettings
from models.plant.stage import StagePlant, StageSettings

LOGS = [("absolute_move", 1), ("linkage_home_move", 2), ("linkage_home_move", 3)]
# Bit 12 and those above it belong to the mode, which the logs use for homing and positioning.
STATE_BITS = 0x0FFF


class CopleyFixture:
    def __init__(self, node_id=1, eds=None):
        self.clock, self.node_id, self.received = SimulatedClock(), node_id, []
        self.can_bus = SimulatedCanBus(self.clock, 1_000_000, np.random.default_rng(0))
        stage, settings = StagePlant(StageSettings(), self.clock), SimulatedDriveSettings(eds=eds)
        description = load_device_description(eds, node_id) if eds else None
        self.drive = SimulatedDrive(
            settings, node_id, 10**6, stage, self.can_bus, self.clock, description
        )
        self.dictionary = self.drive.node.dictionary
        self.clock.sleep_until(10**6)
        self.can_bus.listeners.append(
            lambda frame: self.received.append((*frame, self.clock.time_ns))
        )

    def send_request(self, request):
        """Return the reply, and the time in µs from the end of the request to that of the reply."""
        self.received.clear()
        sent_ns = self.can_bus.send_frame((0x600 + self.node_id, request))
        self.clock.sleep_until(sent_ns + 10**6)
        [reply] = [frame for frame in self.received if frame[0] == 0x580 + self.node_id]
        return reply[1], (reply[2] - sent_ns) / 1000


def iter_logged_frames(third_party_directory, name):
    log_path = third_party_directory / f"recordings/can/copley_{name}.log"
    for line in log_path.read_text().splitlines():
        head, _, data = line.partition(" - ")
        if len(head.split()) == 3:
            time_us, direction, can_id = head.split()
            payload = bytes(int(byte, 16) for byte in data.split())
            yield int(time_us), direction[:3], int(can_id, 16), payload


def iter_sdo_exchanges(third_party_directory, name, node_id):
    for time_us, _, can_id, data in iter_logged_frames(third_party_directory, name):
        if can_id == 0x600 + node_id:
            request, request_us = data, time_us
        elif can_id == 0x580 + node_id:
            yield request, data, time_us - request_us


@pytest.mark.parametrize("from_eds", [False, True])
@pytest.mark.parametrize(("name", "node_id"), LOGS)
def test_sdo_replies_match_the_log_including_padding(
    third_party_directory, name, node_id, from_eds
):
    eds = third_party_directory / "drives/copley_accelnet.eds" if from_eds else None
    fixture = CopleyFixture(node_id, eds)
    compared_count, mismatches, delays_us, written = 0, [], [], set()
    vendor_mappings = set()
    for request, real, real_us in iter_sdo_exchanges(third_party_directory, name, node_id):
        entry_key = make_key(*struct.unpack_from("<HB", request, 1))
        entry = fixture.dictionary.entries.get(entry_key)
        is_upload = request[0] == 0x40
        if not is_upload and entry_key >> 8 & 0xF200 == 0x1200:
            subindex, word = request[3], int.from_bytes(request[4:], "little")
            if subindex and word >> 8 not in fixture.dictionary.entries:
                vendor_mappings.add(entry_key >> 8)
        # A real drive pads 0x6098, which the driver never uses, from a wider internal variable.
        if entry is None or real[0] & 0xE2 == 0x40 or entry_key >> 8 in {0x6098, *vendor_mappings}:
            # The personality lacks most vendor objects, but their replies still set the padding.
            fixture.drive._padding = real[4:]
            continue
        if is_upload and entry_key not in written:
            # Initial values are unknown, so copy them from the log. Written ones must read back.
            fixture.dictionary[entry_key] = entry.decode_value(real[4 : 4 + entry.size])
            fixture.dictionary.readers.pop(entry_key, None)
        written |= set() if is_upload else {entry_key}
        simulated, simulated_us = fixture.send_request(request)
        compared_count += 1
        delays_us.append((real_us, simulated_us))
        if simulated != real:
            mismatches.append((request.hex(" "), real.hex(" "), simulated.hex(" ")))
    assert not mismatches, "\n".join(map(str, mismatches))
    assert compared_count > 50
    real_us, simulated_us = np.transpose(delays_us)
    assert np.percentile(real_us, 5) <= np.median(simulated_us) <= real_us.max()


def test_statusword_matches_the_log_through_fault_reset(third_party_directory):
    fixture, comparisons = CopleyFixture(), []
    for _, _, can_id, data in iter_logged_frames(third_party_directory, "absolute_move"):
        if can_id == 0x601 and data[:4] == b"\x2b\x40\x60\x00":
            fixture.send_request(data)
        # The log's master maps the statusword to bytes 2 and 3.
        elif can_id == 0x181 and len(data) == 8 and len(comparisons) < 4:
            real = int.from_bytes(data[2:4], "little") & STATE_BITS
            comparisons.append((real, fixture.dictionary[make_key(0x6041)]))
    assert comparisons == [(0x618, 0x618), (0x618, 0x618), (0x670, 0x670), (0x637, 0x637)]


def test_guarding_toggle_bit_matches_the_log(third_party_directory):
    log = iter_logged_frames(third_party_directory, "linkage_home_move")
    real = [data for _, direction, can_id, data in log if can_id == 0x703 and direction == "CAN"]
    fixture = CopleyFixture(3)
    fixture.can_bus.send_frame((0, b"\x01\x03"))
    for _ in range(len(real) + 1):
        fixture.can_bus.send_frame((0x4000_0703, b""))
    fixture.clock.sleep_until(10**8)
    simulated = [data for can_id, data, _ in fixture.received if can_id == 0x703]
    assert len(real) > 3
    assert real in (simulated[1:], simulated[:-1])


def test_a_short_value_is_padded_with_the_last_reply_unless_that_was_to_a_write():
    fixture = CopleyFixture()
    read_u32, read_i8 = b"\x40\x18\x10\x03" + bytes(4), b"\x40\x60\x60\x00" + bytes(4)
    assert fixture.send_request(read_u32)[0][4:] == b"\x04\x00\x01\x00"
    assert fixture.send_request(read_i8)[0][4:] == b"\x01\x00\x01\x00"
    fixture.send_request(b"\x2b\x5a\x60\x00\x02\x00\x00\x00")
    assert fixture.send_request(read_i8)[0][4:] == b"\x01\x00\x00\x00"
