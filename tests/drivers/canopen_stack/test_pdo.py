"""PDO remapping rules, transmission types and timers, as CiA 301 defines them."""

import pytest

from drivers.canopen_stack.objects import make_key
from tests.drivers.canopen_stack.node_fixture import (
    COMMAND_U16,
    EXTENDED_FLAG,
    LIMITED_I8,
    POSITION_I32,
    REMOTE_FLAG,
    RESERVED_COB_ID,
    STATUS_U16,
    TARGET_I32,
    NodeFixture,
    parse_frame,
)

RPDO1_DATA = "34 12 fe ff ff ff"
ZERO_TPDO1 = parse_frame(0x185, "00 00 00 00 00 00")
CHANGED_TPDO1 = parse_frame(0x185, "01 00 00 00 00 00")


def start_node(device, parameters=()):
    """Configure PDOs from (index, subindex, value) tuples, and enter the operational state."""
    for index, subindex, value in parameters:
        cob_id = device.get_value(index, 1)
        device.download_value(index, 1, 0x8000_0000 | cob_id)
        device.download_value(index, subindex, value)
        device.download_value(index, 1, cob_id)
    device.send_nmt(0x01)
    device.application.writes.clear()


def test_remapped_pdos_use_the_new_cob_id_and_layout(device):
    device.remap_pdo(0x1400, 0x333, [0x2002_0008, 0x2000_0010])
    device.remap_pdo(0x1800, 0x444, [0x2000_0010, 0x2011_0020, 0x2002_0008, 0x1001_0008])
    device.set_value(POSITION_I32, 0x0A0B_0C0D)
    start_node(device)
    device.send_frame(0x333, "fd 34 12")
    device.send_frame(0x205, "ff ff ff ff ff ff")
    assert device.advance_time() == [parse_frame(0x444, "34 12 0d 0c 0b 0a fd 00")]


@pytest.mark.parametrize("subindex", [0, 1])
def test_mapping_of_a_valid_pdo_is_not_writable(device, subindex):
    assert device.try_download(0x1600, subindex, 0) == 0x0601_0000


def test_mapping_entry_is_not_writable_until_the_count_is_zero(device):
    device.download_value(0x1400, 1, 0x8000_0205)
    assert device.try_download(0x1600, 1, 0x2002_0008) == 0x0601_0000
    device.download_value(0x1600, 0, 0)
    assert device.try_download(0x1600, 1, 0x2002_0008) == 0


@pytest.mark.parametrize(
    ("mapping_index", "mapping", "expected_abort_code"),
    [
        pytest.param(0x1601, 0x3000_0010, 0x0602_0000, id="absent object"),
        pytest.param(0x1601, 0x2020_0008, 0x0604_0041, id="not mappable"),
        pytest.param(0x1A01, 0x1008_0008, 0x0604_0041, id="string"),
        pytest.param(0x1601, 0x2010_0010, 0x0604_0041, id="read-only object in an RPDO"),
        pytest.param(0x1A01, 0x2010_0020, 0x0604_0041, id="wrong bit length"),
        pytest.param(0x1A01, 0x2010_0010, 0, id="read-only object in a TPDO"),
        pytest.param(0x1A01, 0, 0, id="cleared entry"),
    ],
)
def test_mapping_entry_is_validated(device, mapping_index, mapping, expected_abort_code):
    assert device.try_download(mapping_index, 1, mapping) == expected_abort_code


def test_mapping_is_limited_to_64_bits_and_8_entries(device):
    for subindex, mapping in enumerate([0x2011_0020, 0x2001_0020, 0x2002_0008], 1):
        device.download_value(0x1A01, subindex, mapping)
    assert device.try_download(0x1A01, 0, 3) == 0x0604_0042
    assert device.try_download(0x1A01, 0, 9) == 0x0604_0042
    assert device.try_download(0x1A01, 0, 2) == 0


def test_mapping_count_cannot_include_an_empty_entry(device):
    assert device.try_download(0x1A01, 0, 1) != 0


def test_can_id_of_a_valid_pdo_cannot_change(device):
    assert device.try_download(0x1800, 1, 0x186) == 0x0609_0030
    assert device.try_download(0x1800, 1, 0x185) == 0


def test_restricted_reserved_and_extended_can_ids_are_rejected(device):
    restricted_ids = [0x000, 0x07F, 0x101, 0x180, 0x581, 0x5FF, 0x601, 0x67F, 0x6E0, 0x6FF]
    for cob_id in [*restricted_ids, 0x701, 0x7FF, 0x800, 0x2000_0285, RESERVED_COB_ID]:
        assert device.try_download(0x1801, 1, cob_id) == 0x0609_0030, hex(cob_id)


@pytest.mark.parametrize("cob_id", [0x100, 0x181, 0x57F, 0x680, 0x6DF, 0x4000_0285])
def test_unrestricted_can_id_is_accepted(device, cob_id):
    assert device.try_download(0x1801, 1, cob_id) == 0


@pytest.mark.parametrize(
    ("index", "accepted_types", "rejected_types"),
    [(0x1401, [0, 240, 254, 255], [241, 252, 253]), (0x1801, [0, 240, 253, 255], [241, 251])],
)
def test_reserved_transmission_types_are_rejected(device, index, accepted_types, rejected_types):
    assert {device.try_download(index, 2, value) for value in accepted_types} == {0}
    assert {device.try_download(index, 2, value) for value in rejected_types} == {0x0609_0030}


@pytest.mark.parametrize(
    "stored_values",
    [
        pytest.param({make_key(0x1800, 1): 0x8000_0185}, id="invalid bit"),
        pytest.param({make_key(0x1800, 1): RESERVED_COB_ID}, id="reserved COB-ID"),
        pytest.param({make_key(0x1A00, 0): 0}, id="empty mapping"),
        pytest.param({make_key(0x1A00, 1): 0x3000_0010}, id="absent object"),
    ],
)
def test_unusable_stored_tpdo_is_not_transmitted(stored_values):
    device = NodeFixture(stored_values)
    start_node(device)
    assert device.advance_time() == []


def test_invalid_bit_disables_a_pdo_while_operational(device):
    start_node(device)
    device.download_value(0x1400, 1, 0x8000_0205)
    device.send_frame(0x205, RPDO1_DATA)
    assert device.get_value(COMMAND_U16) == 0


@pytest.mark.parametrize("nmt_command", [0x80, 0x02])
@pytest.mark.parametrize("transmission_type", [1, 255])
def test_pdos_are_inactive_outside_the_operational_state(device, nmt_command, transmission_type):
    start_node(device, [(0x1800, 2, transmission_type)])
    device.send_nmt(nmt_command)
    device.send_frame(0x205, RPDO1_DATA)
    assert device.send_sync() + device.advance_time(10) == []
    assert device.application.writes == []


@pytest.mark.parametrize("padding", ["", " aa aa"])
def test_event_rpdo_is_applied_at_once_in_one_callback(device, padding):
    start_node(device)
    device.send_frame(0x205, RPDO1_DATA + padding)
    assert (device.get_value(COMMAND_U16), device.get_value(TARGET_I32)) == (0x1234, -2)
    assert device.application.writes == [([make_key(COMMAND_U16), make_key(TARGET_I32)], True)]


@pytest.mark.parametrize("flag", [REMOTE_FLAG, EXTENDED_FLAG])
def test_remote_or_extended_frame_is_not_an_rpdo(device, flag):
    start_node(device)
    device.send_frame(flag | 0x205, RPDO1_DATA)
    assert device.application.writes == []


@pytest.mark.parametrize("transmission_type", [1, 255])
def test_short_rpdo_is_reported_and_not_applied(device, transmission_type):
    start_node(device, [(0x1400, 2, transmission_type)])
    device.send_frame(0x205, "34 12 fe ff ff")
    device.send_sync()
    assert device.application.emcy_codes == [0x8210]
    assert device.application.writes == []


def test_rejected_value_does_not_block_the_rest_of_an_rpdo(device):
    device.remap_pdo(0x1401, 0x305, [0x2002_0008, 0x2000_0010])
    start_node(device)
    device.send_frame(0x305, "0b 02 00")
    assert (device.get_value(LIMITED_I8), device.get_value(COMMAND_U16)) == (0, 2)
    assert device.application.writes == [([make_key(COMMAND_U16)], True)]
    assert device.application.rejected_writes == [(make_key(LIMITED_I8), 0x0609_0031, True)]


@pytest.mark.parametrize("transmission_type", [0, 1, 240])
def test_latest_synchronous_rpdos_are_applied_once_at_the_next_sync(device, transmission_type):
    device.remap_pdo(0x1401, 0x305, [0x2002_0008], transmission_type)
    start_node(device, [(0x1400, 2, transmission_type)])
    device.send_frame(0x205, "01 00 01 00 00 00")
    device.send_frame(0x205, RPDO1_DATA)
    device.send_frame(0x305, "07")
    assert device.application.writes == []
    device.send_sync()
    device.send_sync()
    [(written_keys, _)] = device.application.writes
    assert [device.node.dictionary[key] for key in written_keys] == [0x1234, -2, 7]


def test_buffered_rpdo_is_discarded_when_the_nmt_state_changes(device):
    start_node(device, [(0x1400, 2, 1)])
    device.send_frame(0x205, RPDO1_DATA)
    device.send_nmt(0x80)
    device.send_nmt(0x01)
    device.send_sync()
    assert device.application.writes == []


def test_buffered_rpdo_is_retained_across_a_repeated_start_command(device):
    start_node(device, [(0x1400, 2, 1)])
    device.send_frame(0x205, RPDO1_DATA)
    device.send_nmt(0x01)
    device.send_sync()
    assert device.get_value(COMMAND_U16) == 0x1234


def test_rpdo_timeout_is_armed_by_each_rpdo_and_reported_once(device):
    start_node(device, [(0x1400, 5, 20)])
    device.advance_time(1000)
    for expected_codes in ([], [0x8250]):
        device.send_frame(0x205, RPDO1_DATA)
        device.advance_time(15)
        device.send_frame(0x205, RPDO1_DATA)
        device.advance_time(20)
        assert device.application.emcy_codes == expected_codes
        device.advance_time(extra_ns=1)
        assert device.application.emcy_codes == [*expected_codes, 0x8250]
        device.advance_time(1000)
    assert device.application.emcy_codes == [0x8250, 0x8250]


def test_rpdo_without_an_event_timer_never_times_out(device):
    start_node(device)
    device.send_frame(0x205, RPDO1_DATA)
    device.advance_time(100_000)
    assert device.application.emcy_codes == []


@pytest.mark.parametrize("sync_interval", [1, 3, 240])
def test_cyclic_tpdo_is_transmitted_at_every_nth_sync(device, sync_interval):
    start_node(device, [(0x1800, 2, sync_interval)])
    frames_per_sync = [device.send_sync() for _ in range(2 * sync_interval)]
    assert frames_per_sync == ([[]] * (sync_interval - 1) + [[ZERO_TPDO1]]) * 2
    assert device.advance_time(1000) == []


def test_acyclic_tpdo_is_transmitted_at_the_sync_after_a_change(device):
    start_node(device, [(0x1800, 2, 0)])
    device.send_sync()
    assert device.send_sync() == []
    device.set_value(STATUS_U16, 1)
    assert device.advance_time(1) == []
    assert device.send_sync() == [CHANGED_TPDO1]


def test_sync_has_the_cob_id_of_0x1005_and_at_most_a_counter_byte(device):
    device.download_value(0x1005, 0, 0x100)
    start_node(device, [(0x1800, 2, 1)])
    assert device.send_frame(0x080) == []
    assert device.send_frame(0x100, "01 02") == []
    assert device.send_frame(0x100, "01") == [ZERO_TPDO1]


@pytest.mark.parametrize("transmission_type", [254, 255])
def test_event_tpdo_is_transmitted_at_start_and_on_change(device, transmission_type):
    start_node(device, [(0x1800, 2, transmission_type)])
    assert device.advance_time() == [ZERO_TPDO1]
    assert device.advance_time(1000) == []
    assert not any(device.send_sync() for _ in range(256))
    device.set_value(STATUS_U16, 1)
    assert device.advance_time() == [CHANGED_TPDO1]


def test_inhibit_time_delays_a_change_and_the_latest_value_is_transmitted(device):
    start_node(device, [(0x1800, 3, 50)])
    device.advance_time()
    device.set_value(STATUS_U16, 9)
    assert device.advance_time(5, extra_ns=-1) == []
    device.set_value(STATUS_U16, 1)
    assert device.advance_time(extra_ns=1) == [CHANGED_TPDO1]


def test_event_timer_restarts_at_each_transmission(device):
    start_node(device, [(0x1800, 5, 10)])
    device.advance_time()
    device.set_value(STATUS_U16, 1)
    assert device.advance_time(4) == [CHANGED_TPDO1]
    assert device.advance_time(10, extra_ns=-1) == []
    assert device.advance_time(extra_ns=1) == [CHANGED_TPDO1]


def test_inhibit_time_takes_precedence_over_the_event_timer(device):
    start_node(device, [(0x1800, 3, 200), (0x1800, 5, 10)])
    device.advance_time()
    assert device.advance_time(19) == []
    assert device.advance_time(1) == [ZERO_TPDO1]


def test_type_253_tpdo_is_transmitted_only_on_a_remote_request(device):
    start_node(device, [(0x1800, 2, 253)])
    assert device.advance_time(10) + device.send_sync() + device.send_frame(0x185) == []
    assert device.send_frame(REMOTE_FLAG | 0x185) == [ZERO_TPDO1]


@pytest.mark.parametrize(("subindex", "value"), [(1, 0x205), (2, 0), (2, 255), (5, 30)])
def test_buffered_rpdo_is_applied_once_after_a_parameter_write(device, subindex, value):
    start_node(device, [(0x1400, 2, 1)])
    device.send_frame(0x205, RPDO1_DATA)
    device.download_value(0x1400, subindex, value)
    assert device.get_value(COMMAND_U16) == (0x1234 if value == 255 else 0)
    device.send_sync()
    assert device.get_value(COMMAND_U16) == 0x1234
    assert sum(by_pdo for _, by_pdo in device.application.writes) == 1


@pytest.mark.parametrize(("subindex", "value"), [(1, 0x205), (2, 254), (5, 20)])
def test_rpdo_timeout_stays_armed_after_a_parameter_write(device, subindex, value):
    start_node(device, [(0x1400, 5, 20)])
    device.send_frame(0x205, RPDO1_DATA)
    device.advance_time(15)
    device.download_value(0x1400, subindex, value)
    device.advance_time(6)
    assert device.application.emcy_codes == [0x8250]


def test_new_rpdo_timeout_is_not_armed_by_an_earlier_frame(device):
    start_node(device)
    device.send_frame(0x205, RPDO1_DATA)
    device.advance_time(1000)
    device.download_value(0x1400, 5, 20)
    device.advance_time(1000)
    assert device.application.emcy_codes == []


@pytest.mark.parametrize(("subindex", "value"), [(1, 0x185), (2, 254), (5, 100)])
def test_inhibit_time_continues_after_a_parameter_write(device, subindex, value):
    start_node(device, [(0x1800, 3, 50)])
    device.advance_time()
    device.set_value(STATUS_U16, 1)
    device.download_value(0x1800, subindex, value)
    assert device.advance_time(4) == []
    assert device.advance_time(1) == [CHANGED_TPDO1]
