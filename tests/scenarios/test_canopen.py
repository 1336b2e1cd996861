"""CiA 301 conformance, tested with the canopen library and with raw frames."""

import json
import struct

import canopen
import pytest

from controller.errors import HallservoError
from models.plant.hall_array import NO_DRIFT, FieldDrift
from tests.scenarios.harness import NODE_ID, open_axis_fixture

SAVE_SIGNATURE, LOAD_SIGNATURE = 0x65766173, 0x64616F6C


def get_received_frames(axis, can_id, since_ns=0):
    return [
        data
        for time_ns, frame_id, data in axis.master_log
        if frame_id == can_id and time_ns >= since_ns
    ]


def exchange_sdo(axis, request):
    axis.send_frame(0x600 + NODE_ID, bytes.fromhex(request).ljust(8, b"\0"))
    since_ns = axis.now_ns
    axis.run_for(0.003)
    return b"".join(get_received_frames(axis, 0x580 + NODE_ID, since_ns))


def parse_abort_code(reply):
    assert reply[0] == 0x80, reply.hex()
    return int.from_bytes(reply[4:], "little")


def test_the_node_boots_and_its_heartbeat_reports_the_nmt_state(axis):
    assert get_received_frames(axis, 0x700 + NODE_ID) == [b"\0"]
    axis.write_object(0x1017, 10)
    for command, state in ((0x01, 0x05), (0x02, 0x04), (0x80, 0x7F)):
        axis.send_frame(0, [command, NODE_ID])
        axis.send_frame(0, [0x02, NODE_ID + 1])
        since_ns = axis.now_ns + 2_000_000
        axis.run_for(0.052)
        assert get_received_frames(axis, 0x700 + NODE_ID, since_ns) == [bytes([state])] * 5


def test_each_nmt_reset_restores_its_object_range_and_sends_boot_up(axis):
    axis.write_object(0x1017, 1000)
    axis.write_object(0x6081, 1234)
    axis.send_frame(0, [0x82, NODE_ID])
    assert (axis.read_object(0x1017), axis.read_object(0x6081)) == (0, 1234)
    axis.send_frame(0, [0x81, 0])
    assert axis.read_object(0x6081) == 10_000
    assert get_received_frames(axis, 0x700 + NODE_ID).count(b"\0") == 3


def test_a_stopped_node_answers_only_guarding(axis):
    axis.send_frame(0, [0x02, NODE_ID])
    assert exchange_sdo(axis, "40 00 10 00") == b""
    for _ in range(3):
        axis.master.send_message(0x700 + NODE_ID, b"", remote=True)
    axis.run_for(0.003)
    assert get_received_frames(axis, 0x700 + NODE_ID)[1:] == [b"\x04", b"\x84", b"\x04"]


def test_every_object_in_the_eds_can_be_read(axis):
    for index in axis.sdo:
        entry = axis.sdo[index]
        if index != 0x1003:
            members = [entry] if isinstance(entry, canopen.sdo.SdoVariable) else entry.values()
            assert all(member.raw is not None for member in members)
    assert axis.read_object(0x1008) == "hallservo"
    assert axis.read_object(0x1000) == 0x20192


def test_a_segmented_download_works(axis):
    axis.sdo.download(0x6081, 0, struct.pack("<I", 4321), force_segment=True)
    assert axis.read_object(0x6081) == 4321


def test_invalid_sdo_requests_get_the_expected_abort_code(axis):
    for request, code in {
        "40 34 12 00": 0x06020000,
        "40 41 60 01": 0x06090011,
        "40 03 10 01": 0x08000024,
        "2b 41 60 00": 0x06010002,
        "23 40 60 00": 0x06070012,
        "2f 40 60 00": 0x06070013,
        "2f 60 60 00 04": 0x06090030,
        "23 81 60 00 00 00 00 00": 0x06090032,
        "23 81 60 00 00 00 01 00": 0x06090031,
        "23 ff 60 00 00 00 ff ff": 0x06090032,
        "23 00 20 01 00 00 c0 7f": 0x06090030,  # NaN for a gain
        "23 10 10 01 01": 0x08000020,
        "23 05 10 00 80 00 00 40": 0x06090030,  # The node cannot be a SYNC producer.
        "23 7d 60 01 00 00 01 00": 0x06090036,
        "21 81 60 00 ff ff ff 7f": 0x06070012,
        "23 00 16 01 10 00 40 60": 0x06010000,  # The PDO is still enabled.
        "23 03 16 01 10 00 41 60": 0x06040041,
        "c0 81 60 00": 0x05040001,
        "60": 0x05040001,
        "e0": 0x05040001,
    }.items():
        assert parse_abort_code(exchange_sdo(axis, request)) == code, request


def test_an_invalid_transfer_is_aborted_and_the_next_one_works(axis):
    exchange_sdo(axis, "40 08 10 00")
    assert parse_abort_code(exchange_sdo(axis, "70")) == 0x05030000
    exchange_sdo(axis, "20 81 60 00")
    assert parse_abort_code(exchange_sdo(axis, "00 01 02 03 04 05 06 07")) == 0x06070012
    exchange_sdo(axis, "40 08 10 00")
    axis.run_for(1.01)
    assert parse_abort_code(get_received_frames(axis, 0x580 + NODE_ID)[-1]) == 0x05040000
    assert axis.read_object(0x1008) == "hallservo"


def test_two_heartbeat_consumers_cannot_monitor_one_node(axis):
    axis.write_object(0x1016, 5 << 16 | 100, subindex=1)
    with pytest.raises(canopen.SdoAbortedError, match="0x06040043"):
        axis.write_object(0x1016, 5 << 16 | 200, subindex=2)


def remap_pdo(pdo, transmission_type, *indices, **timers):
    pdo.read()
    pdo.clear()
    for index in indices:
        pdo.add_variable(index)
    pdo.trans_type, pdo.enabled = transmission_type, True
    for name, value in timers.items():
        setattr(pdo, name, value)
    pdo.save()


def test_remapped_pdos_carry_a_move_on_sync(axis):
    remap_pdo(axis.node.rpdo[4], 1, 0x6040, 0x607A, 0x6060)
    remap_pdo(axis.node.tpdo[3], 2, 0x6041, 0x6064)
    axis.node.nmt.state = "OPERATIONAL"
    axis.send_frame(0x500 + NODE_ID, struct.pack("<Hib", 0x06, 0, 1))
    axis.run_for(0.01)
    assert axis.read_object(0x6060) == 0
    axis.schedule_periodic(0.005, lambda: axis.send_frame(0x80))
    for controlword in (0x06, 0x0F, 0x3F):
        axis.send_frame(0x500 + NODE_ID, struct.pack("<Hib", controlword, 6500, 1))
        axis.run_for(0.02)
    assert axis.wait_for_target()
    since_ns = axis.now_ns
    axis.run_for(0.1)
    assert len(get_received_frames(axis, 0x380 + NODE_ID, since_ns)) == 10
    assert abs(axis.node.tpdo[3][0x6064].raw - 6500) <= 5


def test_an_event_pdo_keeps_its_inhibit_time_and_its_timer(axis):
    remap_pdo(axis.node.tpdo[3], 255, 0x606C, inhibit_time=100)
    remap_pdo(axis.node.tpdo[4], 255, 0x6061, event_timer=25)
    axis.node.nmt.state = "OPERATIONAL"
    axis.run_for(0.1)
    assert len(get_received_frames(axis, 0x380 + NODE_ID)) == 10
    assert len(get_received_frames(axis, 0x480 + NODE_ID)) == 4


def test_a_mapping_of_more_than_eight_bytes_is_rejected(axis):
    for subindex in (1, 2, 3):
        axis.write_object(0x1A02, 0x60640020, subindex)
    with pytest.raises(canopen.SdoAbortedError, match="0x06040042"):
        axis.write_object(0x1A02, 3, 0)


def test_a_short_pdo_is_ignored_and_an_invalid_value_does_not_block_a_stop(axis):
    remap_pdo(axis.node.rpdo[4], 255, 0x6040, 0x60FF)
    axis.node.nmt.state = "OPERATIONAL"
    axis.enable_operation(3)
    axis.send_frame(0x500 + NODE_ID, b"\0\0\0")
    axis.run_for(0.03)
    assert axis.read_object(0x6041) & 0x6F == 0x27
    axis.send_frame(0x500 + NODE_ID, struct.pack("<Hi", 0x00, 10**6))
    axis.run_for(0.05)
    assert (axis.read_object(0x6041) & 0x4F, axis.read_object(0x60FF)) == (0x40, 0)
    assert axis.get_emcy_codes() == [0x8210, 0x6320]
    error_history = [axis.read_object(0x1003, subindex) & 0xFFFF for subindex in (0, 1, 2)]
    assert error_history == [2, 0x6320, 0x8210]
    axis.write_object(0x1003, 0, subindex=0)
    assert axis.read_object(0x1003, 0) == 0


@pytest.mark.parametrize("initial_state", ["disabled", "enabled", "drive offline", "fault"])
def test_an_invalid_position_is_reported_by_tpdo1_and_by_emcy(axis, initial_state):
    def get_invalid_bit():
        return int.from_bytes(get_received_frames(axis, 0x180 + NODE_ID)[-1], "little") & 0x4000

    axis.node.nmt.state = "OPERATIONAL"
    if initial_state == "enabled":
        axis.enable_operation(1)
    elif initial_state == "drive offline":
        axis.drive.disconnect_power()
    elif initial_state == "fault":
        axis.drive.trigger_fault(0x4210)
    axis.run_for(0.05)
    assert not get_invalid_bit() and 0x7320 not in axis.get_emcy_codes()
    axis.simulation.sensors.set_drift(FieldDrift(strength=-1))
    axis.run_for(0.01)
    assert get_invalid_bit() and 0x7320 in axis.get_emcy_codes()
    axis.simulation.sensors.set_drift(NO_DRIFT)
    assert axis.wait_until(lambda: not get_invalid_bit(), 0.1)


def test_an_invalid_position_is_reported_after_nmt_stopped_and_after_each_reset(axis):
    axis.send_frame(0, [0x02, NODE_ID])
    axis.simulation.sensors.set_drift(FieldDrift(strength=-1))
    for emcy_count, command in enumerate((0x80, 0x82, 0x81)):
        axis.run_for(0.02)
        assert axis.get_emcy_codes().count(0x7320) == emcy_count
        axis.send_frame(0, [command, NODE_ID])
    axis.run_for(0.003)
    assert axis.get_emcy_codes().count(0x7320) == 3
    assert axis.read_object(0x1001)


def test_an_intermittent_position_raises_one_emcy(axis):
    for drift in [FieldDrift(strength=-1), NO_DRIFT] * 3:
        axis.simulation.sensors.set_drift(drift)
        axis.run_for(0.02)
        assert axis.connection.status.valid == (drift is NO_DRIFT)
    axis.run_for(0.1)
    assert axis.get_emcy_codes() == [0x7320, 0]


def test_stored_parameters_survive_a_restart_until_they_are_restored(tmp_path):
    with open_axis_fixture(state_directory=tmp_path) as axis:
        axis.write_object(0x6081, 1234)
        axis.write_object(0x2000, 7.5, subindex=1)
        axis.write_object(0x607D, 9000, subindex=2)
        axis.write_object(0x6040, 0x06)
        axis.write_object(0x1010, SAVE_SIGNATURE, subindex=1)
    stored_objects = json.loads((tmp_path / "parameters.json").read_text())["objects"]
    assert set(stored_objects) == {"2000:01", "607D:02", "6081:00"}
    with open_axis_fixture(state_directory=tmp_path) as axis:
        assert axis.read_object(0x6081) == 1234
        assert axis.read_object(0x607D, 2) == 9000
        assert axis.read_object(0x6040) == 0
        assert axis.core_axis.state.parameters.control.kp_n_per_mm == 7.5
        axis.write_object(0x1011, LOAD_SIGNATURE, subindex=1)
        assert axis.read_object(0x6081) == 1234
        axis.send_frame(0, [0x81, NODE_ID])
        assert axis.read_object(0x6081) == 10_000
        assert axis.core_axis.state.parameters.control == axis.session.settings.control


def test_a_store_that_cannot_be_written_is_not_acknowledged(tmp_path):
    (tmp_path / "file").touch()
    with (
        open_axis_fixture(state_directory=tmp_path / "file" / "state") as axis,
        pytest.raises(canopen.SdoAbortedError, match="0x06060000"),
    ):
        axis.write_object(0x1010, SAVE_SIGNATURE, subindex=1)


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ('{"version": 3}', "version 3. Upgrade"),
        ('{"version": 1, "objects": {"6040:00": 15}}', "6040:00 is not a valid stored parameter"),
        ('{"version": 1, "objects": {"6081:00": 0.5}}', "6081:00 is not a valid stored parameter"),
        ('{"version": 1, "obj', "its content is not a valid stored parameter"),
    ],
)
def test_invalid_stored_parameters_are_rejected_and_not_overwritten(tmp_path, content, message):
    (tmp_path / "parameters.json").write_text(content)
    with pytest.raises(HallservoError, match=message), open_axis_fixture(state_directory=tmp_path):
        pass
    assert (tmp_path / "parameters.json").read_text() == content
