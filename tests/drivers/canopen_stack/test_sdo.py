"""The SDO server, against the frame layouts and abort codes of CiA 301."""

import pytest

from drivers.canopen_stack.object_dictionary import AbortCode
from drivers.canopen_stack.objects import make_key
from tests.drivers.canopen_stack.node_fixture import (
    CHOICE_U8,
    COMMAND_U16,
    LIMITED_I8,
    TARGET_I32,
    NodeFixture,
    parse_frame,
)

UPLOAD_DEVICE_NAME = "40 08 10 00 00 00 00 00"
UPLOAD_SEGMENT_0, UPLOAD_SEGMENT_1 = "60 00 00 00 00 00 00 00", "70 00 00 00 00 00 00 00"
START_TARGET_DOWNLOAD = "21 01 20 00 04 00 00 00"
SAVE_ALL = "23 10 10 01" + b"save".hex()
SAVE_CONFIRMATION = parse_frame(0x585, "60 10 10 01 00 00 00 00")


def assert_aborted(response, expected_abort_code):
    data = bytes.fromhex(response)
    assert (data[0], int.from_bytes(data[4:], "little")) == (0x80, expected_abort_code)


@pytest.mark.parametrize(
    ("sdo_request", "expected_response"),
    [
        pytest.param("40 18 10 00 00 00 00 00", "4f 18 10 00 04 00 00 00", id="1 byte"),
        pytest.param("40 17 10 00 00 00 00 00", "4b 17 10 00 00 00 00 00", id="2 bytes"),
        pytest.param("40 0a 10 00 00 00 00 00", "47 0a 10 00 31 2e 32 00", id="3 bytes"),
        pytest.param("40 00 10 00 00 00 00 00", "43 00 10 00 92 01 02 00", id="4 bytes"),
        pytest.param("40 18 10 02 00 00 00 00", "43 18 10 02 22 00 00 00", id="sub-index"),
    ],
)
def test_expedited_upload(device, sdo_request, expected_response):
    assert device.request_sdo(sdo_request) == expected_response


@pytest.mark.parametrize(
    ("sdo_request", "index", "expected_value"),
    [
        pytest.param("2f 02 20 00 fe aa aa aa", LIMITED_I8, -2, id="1 byte"),
        pytest.param("2b 00 20 00 34 12 aa aa", COMMAND_U16, 0x1234, id="2 bytes"),
        pytest.param("23 01 20 00 78 56 34 12", TARGET_I32, 0x1234_5678, id="4 bytes"),
        pytest.param("22 00 20 00 34 12 aa aa", COMMAND_U16, 0x1234, id="size not indicated"),
    ],
)
def test_expedited_download(device, sdo_request, index, expected_value):
    assert device.request_sdo(sdo_request) == f"60 {sdo_request[3:11]} 00 00 00 00"
    assert device.get_value(index) == expected_value
    assert device.application.writes == [([make_key(index)], False)]


def test_segmented_upload(device):
    assert device.request_sdo(UPLOAD_DEVICE_NAME) == "41 08 10 00 10 00 00 00"
    assert device.request_sdo(UPLOAD_SEGMENT_0) == "00 " + b"abcdefg".hex(" ")
    assert device.request_sdo(UPLOAD_SEGMENT_1) == "10 " + b"hijklmn".hex(" ")
    # Toggle 0, five unused bytes, last segment.
    assert device.request_sdo(UPLOAD_SEGMENT_0) == "0b " + b"op\0\0\0\0\0".hex(" ")
    assert device.advance_time(2000) == []
    assert_aborted(device.request_sdo(UPLOAD_SEGMENT_1), 0x0504_0001)


def test_empty_string_is_uploaded_as_one_empty_segment(device):
    assert device.request_sdo("40 21 20 00 00 00 00 00") == "41 21 20 00 00 00 00 00"
    assert device.request_sdo(UPLOAD_SEGMENT_0) == "0f 00 00 00 00 00 00 00"


@pytest.mark.parametrize("initiate_request", [START_TARGET_DOWNLOAD, "20 01 20 00 00 00 00 00"])
def test_segmented_download_writes_at_the_last_segment(device, initiate_request):
    assert device.request_sdo(initiate_request) == "60 01 20 00 00 00 00 00"
    assert device.request_sdo("08 78 56 34 aa aa aa aa") == "20 00 00 00 00 00 00 00"
    assert device.get_value(TARGET_I32) == 0
    assert device.request_sdo("1d 12 aa aa aa aa aa aa") == "30 00 00 00 00 00 00 00"
    assert device.get_value(TARGET_I32) == 0x1234_5678
    assert device.advance_time(2000) == []


def test_block_upload_below_the_protocol_switch_threshold_is_a_normal_upload(device):
    assert device.request_sdo("a0 00 10 00 7f 15 00 00") == "43 00 10 00 92 01 02 00"


@pytest.mark.parametrize(
    ("sdo_request", "expected_abort_code"),
    [
        pytest.param("e0 00 20 00 00 00 00 00", 0x0504_0001, id="undefined command"),
        pytest.param("c2 01 20 00 04 00 00 00", 0x0504_0001, id="block download"),
        pytest.param("2b 10 20 00 01 00 00 00", 0x0601_0002, id="read-only"),
        pytest.param("21 08 10 00 04 00 00 00", 0x0601_0002, id="constant string"),
        pytest.param("40 00 30 00 00 00 00 00", 0x0602_0000, id="upload, absent index"),
        pytest.param("2f 00 30 00 00 00 00 00", 0x0602_0000, id="download, absent index"),
        pytest.param("23 00 20 00 01 00 00 00", 0x0607_0012, id="expedited, too long"),
        pytest.param("21 01 20 00 ff ff ff ff", 0x0607_0012, id="segmented, too long"),
        pytest.param("2f 00 20 00 01 00 00 00", 0x0607_0013, id="expedited, too short"),
        pytest.param("21 01 20 00 03 00 00 00", 0x0607_0013, id="segmented, too short"),
        pytest.param("40 18 10 05 00 00 00 00", 0x0609_0011, id="absent sub-index"),
        pytest.param("2f 20 20 00 02 00 00 00", 0x0609_0030, id="not a choice"),
        pytest.param("2f 02 20 00 0b 00 00 00", 0x0609_0031, id="above the maximum"),
        pytest.param("2f 02 20 00 f5 00 00 00", 0x0609_0032, id="below the minimum"),
        pytest.param("23 10 10 01 6c 6f 61 64", 0x0800_0020, id="'load' to 0x1010"),
        pytest.param("23 11 10 01 73 61 76 65", 0x0800_0020, id="'save' to 0x1011"),
    ],
)
def test_abort_repeats_the_multiplexer_and_writes_nothing(device, sdo_request, expected_abort_code):
    abort_code_bytes = expected_abort_code.to_bytes(4, "little").hex(" ")
    assert device.request_sdo(sdo_request) == f"80 {sdo_request[3:11]} {abort_code_bytes}"
    assert device.application.writes == device.application.store_requests == []


def test_application_can_reject_a_download(device):
    entry_key = make_key(COMMAND_U16)
    device.application.abort_codes[entry_key] = AbortCode.UNDER_LOCAL_CONTROL
    assert device.try_download(COMMAND_U16, 0, 1) == 0x0800_0021
    assert device.get_value(COMMAND_U16) == 0
    assert device.application.rejected_writes == [(entry_key, 0x0800_0021, False)]


def test_repeated_toggle_bit_aborts_an_upload(device):
    device.request_sdo(UPLOAD_DEVICE_NAME)
    device.request_sdo(UPLOAD_SEGMENT_0)
    assert device.request_sdo(UPLOAD_SEGMENT_0) == "80 08 10 00 00 00 03 05"
    assert_aborted(device.request_sdo(UPLOAD_SEGMENT_1), 0x0504_0001)


@pytest.mark.parametrize(
    ("segment", "expected_abort_code"),
    [
        pytest.param("17 01 02 03 04 00 00 00", 0x0503_0000, id="first toggle bit is 1"),
        pytest.param("04 01 02 03 04 05 00 00", 0x0607_0012, id="too long before the end"),
        pytest.param("09 01 02 03 00 00 00 00", 0x0607_0013, id="too short at the end"),
        pytest.param(UPLOAD_SEGMENT_0, 0x0504_0001, id="wrong direction"),
    ],
)
def test_invalid_segment_aborts_a_download(device, segment, expected_abort_code):
    device.request_sdo(START_TARGET_DOWNLOAD)
    assert_aborted(device.request_sdo(segment), expected_abort_code)
    assert device.get_value(TARGET_I32) == 0


def test_new_transfer_discards_the_toggle_bit_and_data_of_the_previous_one(device):
    device.request_sdo(START_TARGET_DOWNLOAD)
    device.request_sdo("0a ff ff 00 00 00 00 00")
    device.request_sdo(START_TARGET_DOWNLOAD)
    assert device.request_sdo("07 01 00 00 00 00 00 00") == "20 00 00 00 00 00 00 00"
    assert device.get_value(TARGET_I32) == 1


def test_client_abort_ends_the_transfer_without_a_response(device):
    device.request_sdo(UPLOAD_DEVICE_NAME)
    assert device.request_sdo("80 08 10 00 00 00 00 08") is None
    assert_aborted(device.request_sdo(UPLOAD_SEGMENT_0), 0x0504_0001)


def test_transfer_times_out_once_one_second_after_the_last_request(device):
    device.request_sdo(UPLOAD_DEVICE_NAME)
    assert device.advance_time(900) == []
    device.request_sdo(UPLOAD_SEGMENT_0)
    assert device.advance_time(1000) == []
    assert device.advance_time(extra_ns=1) == [parse_frame(0x585, "80 08 10 00 00 00 04 05")]
    assert device.advance_time(2000) == []


@pytest.mark.parametrize("sdo_request", ["", "40 00 10", "23 01 20 00 01 02"])
def test_incomplete_request_is_ignored(device, sdo_request):
    assert device.request_sdo(sdo_request) is None
    assert device.application.writes == []


def test_request_for_another_node_is_ignored(device):
    assert device.send_frame(0x606, UPLOAD_DEVICE_NAME) == []


def test_save_is_confirmed_only_after_the_store_finishes(device):
    device.download_value(CHOICE_U8, 0, 3)
    assert device.request_sdo(SAVE_ALL) is None
    assert device.application.store_requests == [{make_key(CHOICE_U8): 3}]
    assert device.advance_time(2000) == []
    assert device.finish_store(succeeded=True) == [SAVE_CONFIRMATION]
    device.send_nmt(0x81)
    assert device.get_value(CHOICE_U8) == 3
    assert device.get_value(0x1010, 1) == 1


def test_failed_store_aborts_and_can_be_repeated(device):
    device.download_value(CHOICE_U8, 0, 3)
    device.request_sdo(SAVE_ALL)
    assert device.finish_store(succeeded=False) == [parse_frame(0x585, "80 10 10 01 00 00 06 06")]
    device.send_nmt(0x81)
    assert device.get_value(CHOICE_U8) == 1
    assert device.request_sdo(SAVE_ALL) is None


def test_second_save_is_rejected_while_a_store_is_pending(device):
    device.request_sdo(SAVE_ALL)
    assert_aborted(device.request_sdo(SAVE_ALL), 0x0800_0022)
    assert len(device.application.store_requests) == 1


@pytest.mark.parametrize("succeeded", [True, False])
def test_later_request_cancels_the_deferred_response(device, succeeded):
    device.request_sdo(SAVE_ALL)
    device.request_sdo(UPLOAD_DEVICE_NAME)
    assert device.finish_store(succeeded) == []


@pytest.mark.parametrize(
    ("subindex", "expected_indices"), [(1, {0x100C, CHOICE_U8}), (2, {0x100C}), (3, {CHOICE_U8})]
)
def test_save_subindex_selects_the_parameter_group(device, subindex, expected_indices):
    device.download_value(0x100C, 0, 100)
    device.download_value(CHOICE_U8, 0, 3)
    device.request_sdo(f"23 10 10 {subindex:02x}" + b"save".hex())
    [stored_values] = device.application.store_requests
    assert set(stored_values) == {make_key(index) for index in expected_indices}


def test_restored_defaults_take_effect_at_the_next_reset():
    device = NodeFixture({make_key(CHOICE_U8): 3})
    assert device.request_sdo("23 11 10 01" + b"load".hex()) is None
    assert device.finish_store(succeeded=True) == [parse_frame(0x585, "60 11 10 01 00 00 00 00")]
    assert device.get_value(CHOICE_U8) == 3
    device.send_nmt(0x81)
    assert device.get_value(CHOICE_U8) == 1


@pytest.mark.parametrize("succeeded", [True, False])
def test_stopped_node_sends_no_deferred_response(device, succeeded):
    device.download_value(CHOICE_U8, 0, 3)
    device.request_sdo(SAVE_ALL)
    device.send_nmt(0x02)
    assert device.finish_store(succeeded) == []
    device.send_nmt(0x81)
    assert device.get_value(CHOICE_U8) == (3 if succeeded else 1)
