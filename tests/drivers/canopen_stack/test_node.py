"""NMT commands, EMCY messages, the error history and the receive timestamp."""

import pytest

from drivers.canopen_stack.objects import make_key
from tests.drivers.canopen_stack.node_fixture import CHOICE_U8, REMOTE_FLAG, parse_frame

BOOT_UP = parse_frame(0x705, "00")
STATES_BY_COMMAND = {0x01: 0x05, 0x02: 0x04, 0x80: 0x7F}
UPLOAD_FIRST_ERROR = "40 03 10 01 00 00 00 00"


def test_node_sends_boot_up_and_becomes_pre_operational(device):
    assert device.boot_frames == [BOOT_UP]
    assert device.read_nmt_state() == 0x7F
    assert device.advance_time(10_000) == []


@pytest.mark.parametrize("first_command", STATES_BY_COMMAND)
@pytest.mark.parametrize("second_command", STATES_BY_COMMAND)
def test_each_nmt_state_is_reachable_from_each_state(device, first_command, second_command):
    assert device.send_nmt(first_command) + device.send_nmt(second_command) == []
    assert device.read_nmt_state() == STATES_BY_COMMAND[second_command]
    assert device.application.nmt_commands == [first_command, second_command]


def test_nmt_node_id_zero_is_a_broadcast(device):
    device.send_frame(0x000, "01 00")
    assert device.read_nmt_state() == 0x05


@pytest.mark.parametrize("data", ["01 06", "03 05", "", "01", "01 05 00"])
def test_malformed_nmt_command_or_one_for_another_node_is_ignored(device, data):
    assert device.send_frame(0x000, data) == []
    assert device.read_nmt_state() == 0x7F
    assert device.application.nmt_commands == []


@pytest.mark.parametrize(("command", "expected_choice"), [(0x81, 1), (0x82, 3)])
def test_only_reset_node_resets_application_objects(device, command, expected_choice):
    device.download_value(0x100C, 0, 100)
    device.download_value(CHOICE_U8, 0, 3)
    device.send_nmt(0x02)
    assert device.send_nmt(command) == [BOOT_UP]
    assert device.read_nmt_state() == 0x7F
    assert (device.get_value(0x100C), device.get_value(CHOICE_U8)) == (0, expected_choice)
    assert device.application.nmt_commands == [0x02, command]


def test_reset_ends_the_sdo_transfer_and_heartbeat_monitoring(device):
    device.download_value(0x1016, 1, 0x0001_0064)
    device.send_frame(0x701, "05")
    device.request_sdo("40 08 10 00 00 00 00 00")
    device.send_nmt(0x82)
    assert device.advance_time(2000) == []
    assert device.application.emcy_codes == []


def test_stopped_node_sends_no_sdo_response_and_no_emcy(device):
    device.request_sdo("40 08 10 00 00 00 00 00")
    device.send_nmt(0x02)
    assert device.request_sdo("40 00 10 00 00 00 00 00") is None
    device.node.send_emcy(0x8611, 0x21)
    assert device.advance_time(2000) == []
    assert (device.get_value(0x1001), device.get_value(0x1003, 1)) == (0x21, 0x8611)


def test_emcy_sets_the_error_register_and_adds_to_the_history(device):
    device.node.send_emcy(0x8611, 0x21, bytes([1, 2, 3]))
    assert device.node.drain_outbox() == [parse_frame(0x085, "11 86 21 01 02 03 00 00")]
    assert device.get_value(0x1001) == 0x21
    assert device.request_sdo(UPLOAD_FIRST_ERROR) == "43 03 10 01 11 86 01 02"
    assert device.request_sdo("40 03 10 02 00 00 00 00") == "80 03 10 02 24 00 00 08"


def test_error_reset_emcy_clears_the_register_and_retains_the_history(device):
    device.node.send_emcy(0x8611, 0x21)
    device.node.send_emcy(0, 0)
    assert device.node.drain_outbox()[1:] == [(0x085, bytes(8))]
    assert (device.get_value(0x1001), device.get_value(0x1003)) == (0, 1)


def test_error_history_retains_the_last_eight_errors_newest_first(device):
    for emcy_code in range(1, 11):
        device.node.send_emcy(emcy_code, 0x01)
    error_count, *history = (device.get_value(0x1003, subindex) for subindex in range(10))
    assert (error_count, history) == (8, [10, 9, 8, 7, 6, 5, 4, 3, 0])


def test_only_zero_clears_the_error_history(device):
    device.node.send_emcy(0x1000, 0x01)
    device.node.drain_outbox()
    assert device.try_download(0x1003, 0, 1) == 0x0609_0030
    device.download_value(0x1003, 0, 0)
    assert device.request_sdo(UPLOAD_FIRST_ERROR) == "80 03 10 01 24 00 00 08"


def test_sdo_upload_calls_the_registered_reader(device):
    device.node.dictionary.register_readers({make_key(0x1001): lambda: 0x11})
    assert device.request_sdo("40 01 10 00 00 00 00 00") == "4f 01 10 00 11 00 00 00"


@pytest.mark.parametrize(
    ("can_id", "data", "updates_timestamp"),
    [
        pytest.param(0x605, "40 00 10 00 00 00 00 00", True, id="SDO"),
        pytest.param(0x205, "00 00 00 00 00 00", True, id="RPDO"),
        pytest.param(0x080, "", True, id="SYNC"),
        pytest.param(0x206, "00 00 00 00 00 00", False, id="another node's RPDO"),
        pytest.param(0x701, "05", False, id="heartbeat"),
        pytest.param(REMOTE_FLAG | 0x705, "", False, id="guard request"),
    ],
)
def test_receive_timestamp_follows_sdo_rpdo_and_sync(device, can_id, data, updates_timestamp):
    device.send_nmt(0x01)
    device.advance_time(7)
    device.send_frame(can_id, data)
    assert device.node.last_received_ns == (device.now_ns if updates_timestamp else 0)
