"""Heartbeat producer, heartbeat consumer, node guarding and the error behaviour (0x1029)."""

import pytest

from tests.drivers.canopen_stack.node_fixture import REMOTE_FLAG, parse_frame

GUARD_REQUEST = REMOTE_FLAG | 0x705
PRE_OPERATIONAL_HEARTBEAT = parse_frame(0x705, "7f")


def start_heartbeat_producer(device, period_ms):
    device.download_value(0x1017, 0, period_ms)
    assert device.advance_time() == [PRE_OPERATIONAL_HEARTBEAT]


def configure_consumer(device, subindex=1, node_id=1, timeout_ms=100):
    device.download_value(0x1016, subindex, node_id << 16 | timeout_ms)


def configure_guarding(device, guard_time_ms=50, life_time_factor=3):
    device.download_value(0x100C, 0, guard_time_ms)
    device.download_value(0x100D, 0, life_time_factor)


def assert_times_out_once(device, timeout_ms):
    assert device.node.error_control.monitoring_active
    device.advance_time(timeout_ms)
    assert device.application.emcy_codes == []
    device.advance_time(extra_ns=1)
    assert device.application.emcy_codes == [0x8130]
    device.advance_time(10 * timeout_ms)
    assert device.application.emcy_codes == [0x8130]


def assert_not_monitoring(device):
    assert not device.node.error_control.monitoring_active
    device.advance_time(100_000)
    assert device.application.emcy_codes == []


def test_heartbeat_period_does_not_accumulate_polling_delay(device):
    start_heartbeat_producer(device, 10)
    times_ms = [time_ms for time_ms in range(3, 61, 3) if device.advance_time(3)]
    assert times_ms == [12, 21, 30, 42, 51, 60]


def test_missed_heartbeats_are_not_transmitted_in_a_burst(device):
    start_heartbeat_producer(device, 10)
    assert device.advance_time(55) == [PRE_OPERATIONAL_HEARTBEAT]
    assert device.advance_time(1) == []


def test_writing_the_heartbeat_period_restarts_or_stops_the_producer(device):
    start_heartbeat_producer(device, 10)
    start_heartbeat_producer(device, 500)
    device.download_value(0x1017, 0, 0)
    assert device.advance_time(1000) == []


@pytest.mark.parametrize(("nmt_command", "expected_state"), [(0x01, "05"), (0x02, "04")])
def test_heartbeat_carries_the_nmt_state(device, nmt_command, expected_state):
    start_heartbeat_producer(device, 10)
    device.send_nmt(nmt_command)
    assert parse_frame(0x705, expected_state) in device.advance_time(10)


@pytest.mark.parametrize(("subindex", "node_id"), [(1, 1), (4, 127)])
def test_consumer_times_out_after_the_last_heartbeat(device, subindex, node_id):
    configure_consumer(device, subindex, node_id)
    device.send_frame(0x700 + node_id, "05")
    device.advance_time(90)
    device.send_frame(0x700 + node_id, "7f")
    assert_times_out_once(device, 100)


@pytest.mark.parametrize(
    ("can_id", "data"),
    [
        pytest.param(0x702, "05", id="another node"),
        pytest.param(0x701, "00", id="boot-up"),
        pytest.param(0x701, "", id="no data"),
        pytest.param(0x701, "05 00", id="two bytes"),
        pytest.param(REMOTE_FLAG | 0x701, "", id="guard request"),
    ],
)
def test_only_a_heartbeat_of_the_monitored_node_starts_monitoring(device, can_id, data):
    configure_consumer(device)
    device.send_frame(can_id, data)
    assert_not_monitoring(device)


def test_each_consumer_entry_has_its_own_deadline(device):
    configure_consumer(device, subindex=1, node_id=1, timeout_ms=60_000)
    configure_consumer(device, subindex=2, node_id=2, timeout_ms=100)
    device.send_frame(0x702, "05")
    device.send_frame(0x701, "05")
    assert_times_out_once(device, 100)


def test_consumer_time_of_zero_stops_monitoring(device):
    configure_consumer(device)
    device.send_frame(0x701, "05")
    configure_consumer(device, timeout_ms=0)
    device.send_frame(0x701, "05")
    assert_not_monitoring(device)


def test_one_node_cannot_have_two_active_consumer_entries(device):
    configure_consumer(device, subindex=1)
    assert device.try_download(0x1016, 2, 0x0001_00C8) == 0x0604_0043
    assert device.try_download(0x1016, 2, 0x0001_0000) == 0
    assert device.try_download(0x1016, 1, 0x0001_00C8) == 0


def test_guard_response_toggles_bit_7_and_restarts_at_zero_after_a_reset(device):
    responses = [device.send_frame(GUARD_REQUEST) for _ in range(3)]
    assert responses == [[parse_frame(0x705, data)] for data in ("7f", "ff", "7f")]
    device.send_nmt(0x82)
    assert device.send_frame(GUARD_REQUEST) == [parse_frame(0x705, "7f")]


def test_life_time_is_guard_time_multiplied_by_the_factor(device):
    configure_guarding(device)
    assert_not_monitoring(device)
    device.send_frame(GUARD_REQUEST)
    device.advance_time(140)
    device.send_frame(GUARD_REQUEST)
    assert_times_out_once(device, 150)


@pytest.mark.parametrize("index", [0x100C, 0x100D])
def test_guard_time_or_factor_of_zero_stops_life_guarding(device, index):
    configure_guarding(device)
    device.send_frame(GUARD_REQUEST)
    device.download_value(index, 0, 0)
    device.send_frame(GUARD_REQUEST)
    assert_not_monitoring(device)


def test_heartbeat_producer_takes_precedence_over_life_guarding(device):
    configure_guarding(device)
    start_heartbeat_producer(device, 10)
    device.send_frame(GUARD_REQUEST)
    assert_not_monitoring(device)


@pytest.mark.parametrize(
    ("error_behaviour", "nmt_command", "expected_state"),
    [(0, 0x01, 0x7F), (0, 0x02, 0x04), (1, 0x01, 0x05), (2, 0x01, 0x04), (2, 0x80, 0x04)],
)
def test_error_behaviour_selects_the_nmt_state_after_a_timeout(
    device, error_behaviour, nmt_command, expected_state
):
    device.download_value(0x1029, 1, error_behaviour)
    configure_consumer(device)
    device.send_nmt(nmt_command)
    device.send_frame(0x701, "05")
    assert_times_out_once(device, 100)
    assert device.read_nmt_state() == expected_state


def test_starting_the_heartbeat_producer_ends_life_guarding(device):
    configure_guarding(device)
    device.send_frame(GUARD_REQUEST)
    start_heartbeat_producer(device, 10)
    assert_not_monitoring(device)
