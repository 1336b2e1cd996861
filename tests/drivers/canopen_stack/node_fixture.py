"""A CANopen node with a small object table and an application that records its callbacks.

Identifiers, command bytes and abort codes in this package are literals from CiA 301, so that
the tests do not share constants with the code under test.
"""

import struct

from drivers.canopen_stack.communication import build_communication_objects
from drivers.canopen_stack.node import CanopenNode
from drivers.canopen_stack.object_dictionary import ObjectAccessError
from drivers.canopen_stack.objects import (
    DataType,
    OdEntry,
    create_parameter_entry,
    create_status_entry,
    create_variable,
    make_key,
)
from drivers.canopen_stack.pdo import build_pdo_objects

NODE_ID = 5
NS_PER_MS = 1_000_000
REMOTE_FLAG, EXTENDED_FLAG = 0x4000_0000, 0x8000_0000
RESERVED_COB_ID = 0x201
DEVICE_NAME = "abcdefghijklmnop"

# Application object indices. The first three are writable and mappable.
COMMAND_U16, TARGET_I32, LIMITED_I8 = 0x2000, 0x2001, 0x2002
STATUS_U16, POSITION_I32 = 0x2010, 0x2011
CHOICE_U8, EMPTY_TEXT = 0x2020, 0x2021
PARAMETER_INDICES = {
    data_type: 0x2100 + data_type for data_type in DataType if data_type is not DataType.TEXT
}


def build_test_objects():
    """Return the object table. RPDO1 and TPDO1 are valid; RPDO2 and TPDO2 are unmapped."""
    entries = {
        COMMAND_U16: OdEntry("Command", DataType.U16, "rw", mappable=True),
        TARGET_I32: OdEntry("Target", DataType.I32, "rw", mappable=True),
        LIMITED_I8: OdEntry(
            "Limited", DataType.I8, "rw", min_value=-10, max_value=10, mappable=True
        ),
        STATUS_U16: create_status_entry("Status", DataType.U16),
        POSITION_I32: create_status_entry("Position", DataType.I32),
        CHOICE_U8: create_parameter_entry("Choice", DataType.U8, 1, choices=(1, 3)),
        EMPTY_TEXT: OdEntry("Empty text", DataType.TEXT, "rw", ""),
    }
    for data_type, index in PARAMETER_INDICES.items():
        entries[index] = create_parameter_entry(f"Parameter {data_type.name}", data_type)
    return [
        *build_communication_objects(DEVICE_NAME, "1.2", (0x11, 0x22, 0x33, 0x44)),
        *build_pdo_objects(0x1400, 1, [0x2000_0010, 0x2001_0020]),
        *build_pdo_objects(0x1400, 2),
        *build_pdo_objects(0x1800, 1, [0x2010_0010, 0x2011_0020]),
        *build_pdo_objects(0x1800, 2),
        *(create_variable(index, entry) for index, entry in entries.items()),
    ]


def parse_frame(can_id, hex_data):
    return can_id, bytes.fromhex(hex_data)


class RecordingApplication:
    """Records each callback, and rejects writes to the keys in `abort_codes`."""

    def __init__(self):
        self.abort_codes = {}
        self.writes = []
        self.rejected_writes = []
        self.nmt_commands = []
        self.emcy_codes = []
        self.store_requests = []

    def check_write(self, entry_key, value):
        if entry_key in self.abort_codes:
            raise ObjectAccessError(self.abort_codes[entry_key])

    def handle_rejected_write(self, entry_key, abort, by_pdo):
        self.rejected_writes.append((entry_key, abort.code, by_pdo))

    def handle_write(self, keys, by_pdo):
        self.writes.append((list(keys), by_pdo))

    def handle_nmt_command(self, command):
        self.nmt_commands.append(command)

    def handle_communication_error(self, emcy_code):
        self.emcy_codes.append(emcy_code)

    def store_parameters(self, values):
        self.store_requests.append(values)


class NodeFixture:
    """A pre-operational node. Methods that stimulate it return the frames that it transmits."""

    def __init__(self, stored_values=()):
        self.now_ns = 0
        self.application = RecordingApplication()
        self.node = CanopenNode(NODE_ID, build_test_objects(), self.application, [RESERVED_COB_ID])
        self.node.dictionary.load_stored_values(dict(stored_values))
        self.node.boot_up()
        self.boot_frames = self.node.drain_outbox()

    def get_value(self, index, subindex=0):
        return self.node.dictionary[make_key(index, subindex)]

    def set_value(self, index, value):
        self.node.dictionary[make_key(index)] = value

    def send_frame(self, can_id, hex_data=""):
        self.node.receive_frame(parse_frame(can_id, hex_data), self.now_ns)
        return self.node.drain_outbox()

    def send_nmt(self, command):
        return self.send_frame(0x000, f"{command:02x} {NODE_ID:02x}")

    def send_sync(self):
        return self.send_frame(0x080)

    def advance_time(self, duration_ms=0, extra_ns=0):
        """Advance the clock and poll the node's timers once."""
        self.now_ns += duration_ms * NS_PER_MS + extra_ns
        self.node.poll_timers(self.now_ns)
        return self.node.drain_outbox()

    def finish_store(self, succeeded):
        self.node.finish_store(succeeded)
        return self.node.drain_outbox()

    def read_nmt_state(self):
        """Return the NMT state that the node reports to a guard request."""
        [(_, data)] = self.send_frame(REMOTE_FLAG | 0x705)
        return data[0] & 0x7F

    def request_sdo(self, hex_request):
        """Return the response as hexadecimal text, or None if the node sends none."""
        frames = self.send_frame(0x605, hex_request)
        if not frames:
            return None
        [(can_id, response)] = frames
        assert can_id == 0x585
        return response.hex(" ")

    def try_download(self, index, subindex, value):
        """Write an integer by expedited SDO. Return the abort code, or 0 on success."""
        size = self.node.dictionary.get_entry(make_key(index, subindex)).size
        command = {1: 0x2F, 2: 0x2B, 4: 0x23}[size]
        data = value.to_bytes(size, "little", signed=value < 0)
        response = self.request_sdo(struct.pack("<BHB4s", command, index, subindex, data).hex())
        *header, abort_code = struct.unpack("<BHBI", bytes.fromhex(response))
        assert header == [0x80 if abort_code else 0x60, index, subindex]
        return abort_code

    def download_value(self, index, subindex, value):
        assert self.try_download(index, subindex, value) == 0

    def remap_pdo(self, index, cob_id, mappings, transmission_type=255):
        """Run the CiA 301 remapping procedure on the communication object `index`."""
        self.download_value(index, 1, 0x8000_0000 | cob_id)
        self.download_value(index, 2, transmission_type)
        self.download_value(index + 0x200, 0, 0)
        for subindex, mapping in enumerate(mappings, 1):
            self.download_value(index + 0x200, subindex, mapping)
        self.download_value(index + 0x200, 0, len(mappings))
        self.download_value(index, 1, cob_id)
