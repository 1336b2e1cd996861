"""Interoperability with the `canopen` package, which is configured from the generated EDS."""

import io

import canopen
import pytest

from drivers.canopen_stack.eds import format_eds
from drivers.canopen_stack.objects import DataType
from tests.drivers.canopen_stack.node_fixture import (
    COMMAND_U16,
    DEVICE_NAME,
    LIMITED_I8,
    NODE_ID,
    PARAMETER_INDICES,
    POSITION_I32,
    REMOTE_FLAG,
    TARGET_I32,
    build_test_objects,
)


class LoopbackNetwork(canopen.Network):
    """Exchanges frames with a `NodeFixture` synchronously, without a bus or a thread."""

    def __init__(self, device):
        super().__init__()
        self._device = device

    def send_message(self, can_id, data, remote=False):
        flags = REMOTE_FLAG if remote else 0
        self.deliver_frames(self._device.send_frame(can_id | flags, bytes(data).hex()))

    def deliver_frames(self, frames):
        for can_id, data in frames:
            self.notify(can_id, bytearray(data), 0.0)


@pytest.fixture(scope="module")
def stock_dictionary():
    eds_file = io.StringIO(format_eds(build_test_objects()))
    eds_file.name = "node.eds"
    return canopen.import_od(eds_file, NODE_ID)


@pytest.fixture
def client(device, stock_dictionary):
    return LoopbackNetwork(device).add_node(NODE_ID, stock_dictionary)


def test_client_uploads_expedited_and_segmented_objects(client):
    assert client.sdo[0x1018][4].raw == 0x44
    assert client.sdo[0x100A].raw == "1.2"
    assert client.sdo[0x1008].raw == DEVICE_NAME


@pytest.mark.parametrize(
    ("data_type", "value"),
    [
        (DataType.I8, -128),
        (DataType.I16, -32_768),
        (DataType.I32, -(2**31)),
        (DataType.U8, 255),
        (DataType.U16, 65_535),
        (DataType.U32, 2**32 - 1),
        (DataType.F32, -1.5),
    ],
)
def test_client_and_node_agree_on_each_data_type(client, device, data_type, value):
    index = PARAMETER_INDICES[data_type]
    client.sdo[index].raw = value
    assert device.get_value(index) == client.sdo[index].raw == value


def test_client_downloads_in_segments(client, device):
    client.sdo.download(TARGET_I32, 0, bytes([1, 2, 3, 4]), force_segment=True)
    assert device.get_value(TARGET_I32) == 0x0403_0201


def test_client_decodes_the_abort_code(client):
    with pytest.raises(canopen.SdoAbortedError) as error_info:
        client.sdo.download(LIMITED_I8, 0, bytes([11]))
    assert error_info.value.code == 0x0609_0031


def test_client_remaps_and_exchanges_pdos(client, device):
    rpdo, tpdo = client.rpdo[2], client.tpdo[2]
    for pdo_map, indices in ((rpdo, [LIMITED_I8, COMMAND_U16]), (tpdo, [POSITION_I32, LIMITED_I8])):
        pdo_map.read()
        pdo_map.clear()
        for index in indices:
            pdo_map.add_variable(index)
        pdo_map.trans_type, pdo_map.enabled = 1, True
        pdo_map.save()
    client.nmt.state = "OPERATIONAL"
    device.set_value(POSITION_I32, -70_000)
    rpdo["Limited"].raw, rpdo["Command"].raw = -3, 0xBEEF
    rpdo.transmit()
    client.network.sync.transmit()
    assert device.get_value(COMMAND_U16) == 0xBEEF
    assert (tpdo["Position"].raw, tpdo["Limited"].raw) == (-70_000, -3)


def test_client_decodes_emcy_and_heartbeat(client, device):
    client.sdo[0x1017].raw = 10
    device.node.send_emcy(0x8611, 0x21, b"abcde")
    client.network.deliver_frames(device.advance_time(10))
    [emcy] = client.emcy.active
    assert (emcy.code, emcy.register, emcy.data) == (0x8611, 0x21, b"abcde")
    assert client.nmt.state == "PRE-OPERATIONAL"
