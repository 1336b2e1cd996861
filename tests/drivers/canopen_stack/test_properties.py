"""Properties that hold for any frame sequence and for any value of a data type."""

import random
import struct

from hypothesis import given, settings
from hypothesis import strategies as st

from drivers.canopen_stack.objects import DataType
from tests.drivers.canopen_stack.node_fixture import (
    DEVICE_NAME,
    EXTENDED_FLAG,
    PARAMETER_INDICES,
    REMOTE_FLAG,
    NodeFixture,
)

STRUCT_FORMATS = {
    DataType.I8: "<b",
    DataType.I16: "<h",
    DataType.I32: "<i",
    DataType.U8: "<B",
    DataType.U16: "<H",
    DataType.U32: "<I",
    DataType.F32: "<f",
}
CAN_IDS = (
    0x000, 0x080, 0x205, 0x305, 0x605, 0x701, 0x705,
    REMOTE_FLAG | 0x185, REMOTE_FLAG | 0x705, EXTENDED_FLAG | 0x605,
)  # fmt: skip
# Counts, transmission types, COB-IDs, mappings, a consumer entry and the store signatures.
DOWNLOAD_VALUES = (
    0, 0, 1, 2, 9, 253, 255, 0x185, 0x205, 0x305, 0x8000_0185, 0x8000_0205, 0x2000_0010,
    0x2002_0008, 0x2011_0020, 0x1008_0008, 0x0001_0005, 0x6576_6173, 0x6461_6F6C,
)  # fmt: skip


def generate_frames(generator, writable_entries):
    """Return a few frames. Most are well formed, because random bytes rarely pass validation."""
    selector = generator.random()
    if selector < 0.1:
        return [(0x000, bytes([generator.choice([1, 1, 1, 1, 2, 0x80, 0x81, 0x82]), 5]))]
    if selector < 0.5:
        data = generator.randbytes(generator.choice([0, 1, 8, generator.randrange(9)]))
        return [(generator.choice([*CAN_IDS, generator.randrange(0x800)]), data)]
    entry_key, size = generator.choice(writable_entries)
    multiplexer = divmod(entry_key, 256)
    if selector < 0.9:
        value = generator.choice([*DOWNLOAD_VALUES, generator.getrandbits(32)])
        return [(0x605, struct.pack("<BHBI", 0x22, *multiplexer, value))]
    segments = [bytes([toggle]) + generator.randbytes(7) for toggle in (0x00, 0x10, 0x00)]
    initiate_request = struct.pack("<BHBI", 0x21, *multiplexer, size)
    return [(0x605, request) for request in (initiate_request, *segments)]


def assert_state_is_bounded(node, entry_count):
    assert len(node.dictionary.state.values) == entry_count
    assert len(node.sdo.state.buffer) <= len(DEVICE_NAME)
    # Four consumer entries and life guarding.
    assert len(node.error_control.state.deadlines_ns) <= 5
    pdos = [*node.pdos.state.rpdos.values(), *node.pdos.state.tpdos.values()]
    assert len(pdos) <= 4
    assert all(len(pdo.data or b"") <= 8 for pdo in pdos)


@settings(max_examples=30)
@given(seed=st.integers(0, 2**32))
def test_any_frame_sequence_leaves_the_node_bounded_and_responsive(seed):
    generator, device = random.Random(seed), NodeFixture()
    entries = device.node.dictionary.entries
    writable_entries = [
        (entry_key, entry.size)
        for entry_key, entry in entries.items()
        if entry.access == "rw" and entry.data_type is not DataType.TEXT
    ]
    for _ in range(400):
        for can_id, data in generate_frames(generator, writable_entries):
            frames = device.send_frame(can_id, data.hex())
            frames += device.advance_time(generator.choice([0, 1, 1, 1, 20, 1500]))
            if generator.random() < 0.05:
                frames += device.finish_store(succeeded=generator.random() < 0.5)
            assert len(frames) <= 7
            assert all(0 < can_id < 0x800 and len(data) <= 8 for can_id, data in frames)
            assert_state_is_bounded(device.node, len(entries))
    assert device.send_nmt(0x81) == [(0x705, b"\0")]
    assert device.request_sdo("40 00 10 00 00 00 00 00") == "43 00 10 00 92 01 02 00"


@st.composite
def draw_typed_value(draw):
    data_type = draw(st.sampled_from(list(STRUCT_FORMATS)))
    if data_type is DataType.F32:
        return data_type, draw(st.floats(width=32, allow_nan=False, allow_infinity=False))
    value_count = 256 ** struct.calcsize(STRUCT_FORMATS[data_type])
    min_value = -value_count // 2 if data_type.name.startswith("I") else 0
    return data_type, draw(st.integers(min_value, min_value + value_count - 1))


@given(typed_value=draw_typed_value(), segment_size=st.sampled_from([None, 1, 2, 3, 7]))
def test_upload_returns_the_downloaded_value(typed_value, segment_size):
    """A `segment_size` of None selects an expedited download."""
    device, (data_type, value) = NodeFixture(), typed_value
    index, data = PARAMETER_INDICES[data_type], struct.pack(STRUCT_FORMATS[data_type], value)
    size_bits = (4 - len(data)) << 2
    if segment_size is None:
        requests = [struct.pack("<BHx4s", 0x23 | size_bits, index, data)]
    else:
        requests = [struct.pack("<BHxI", 0x21, index, len(data))]
        for segment_index, offset in enumerate(range(0, len(data), segment_size)):
            segment, is_last = data[offset:][:segment_size], offset + segment_size >= len(data)
            command = (segment_index % 2) << 4 | (7 - len(segment)) << 1 | is_last
            requests.append(struct.pack("<B7s", command, segment))
    for request in requests:
        assert not device.request_sdo(request.hex()).startswith("80")
    assert device.get_value(index) == value
    response = device.request_sdo(struct.pack("<BH5x", 0x40, index).hex())
    assert bytes.fromhex(response) == struct.pack("<BHx4s", 0x43 | size_bits, index, data)


@given(data=st.binary(min_size=6, max_size=6), transmission_type=st.sampled_from([0, 1, 255]))
def test_tpdo_with_the_mapping_of_an_rpdo_returns_its_data(data, transmission_type):
    device = NodeFixture()
    for index, cob_id in ((0x1400, 0x205), (0x1800, 0x185)):
        device.remap_pdo(index, cob_id, [0x2001_0020, 0x2000_0010], transmission_type)
    device.send_nmt(0x01)
    device.send_frame(0x205, data.hex())
    assert device.send_sync() + device.advance_time() == [(0x185, data)]
