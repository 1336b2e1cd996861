"""The flight recorder: save triggers, retention, disk errors and the ring buffer."""

import errno
import json
import shutil
import threading
from itertools import filterfalse
from types import SimpleNamespace

import pytest
from mcap.reader import make_reader

from controller.core import commands
from controller.core.faults import Fault
from controller.core.safety.state_machine import AxisPhase
from controller.errors import HallservoError
from controller.realtime.messages import SnapshotMessage, TickRecord
from controller.recording import background_writer, retention
from controller.recording.entries import STATE_TOPIC, RecordedSnapshot, TickBlock
from controller.recording.reader import RecordingReader
from controller.recording.ring_buffer import RingBuffer
from tests.controller.recording.support import (
    LOW_RATE_OVERRIDES,
    call_handler,
    list_saved_recordings,
    open_recorded_axis,
)

SHORT_WINDOW_OVERRIDES = {**LOW_RATE_OVERRIDES, "recorder.before_s": 1.0, "recorder.after_s": 0.2}


def trigger_and_reset_fault(axis):
    axis.client.enable_axis()
    axis.drive.limit_switch = True
    assert axis.wait_until(lambda: axis.fault, 0.1)
    axis.drive.limit_switch = False
    axis.wait_until(lambda: axis.connection.status.phase == AxisPhase.OFF, 1)
    axis.connection.execute_command(commands.ResetFault())


def wait_for_writers(axis):
    axis.run_for(0.3)
    for thread in threading.enumerate():
        if thread.name == "recorder":
            thread.join(30)
    return call_handler(axis.recorder, "recordings")


def test_nothing_is_written_without_a_fault(tmp_path):
    with open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis:
        axis.client.move_to(3)
        axis.run_for(1)
    assert not list(tmp_path.iterdir())


def test_fault_saves_from_a_snapshot_through_the_post_trigger_window(tmp_path):
    with open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis:
        axis.run_for(3.3)
        trigger_and_reset_fault(axis)
        axis.run_for(1)
    (path,) = list_saved_recordings(tmp_path)
    recording = RecordingReader(path)
    first, *rest = recording.iter_items()
    assert path.name.endswith("-LIMIT_SWITCH.mcap")
    assert isinstance(first, RecordedSnapshot)
    assert 200 <= recording.header.tick - first.tick_index < 400
    assert rest[-1].end_tick - 1 - recording.header.tick == 40
    assert not recording.truncated


def test_second_fault_extends_the_recording_and_saves_are_rate_limited(tmp_path):
    overrides = {**SHORT_WINDOW_OVERRIDES, "recorder.faults_per_hour": 2}
    with open_recorded_axis(tmp_path, overrides) as axis:
        trigger_and_reset_fault(axis)
        trigger_and_reset_fault(axis)
        assert wait_for_writers(axis)["saved"] == 1
        for _ in range(2):
            trigger_and_reset_fault(axis)
            report = wait_for_writers(axis)
        assert (report["saved"], report["failed"]) == (2, 1)
        assert report["faults"] == {"LIMIT_SWITCH": 4}
        call_handler(axis.recorder, "record")
    reasons = [path.stem.split("-")[2] for path in list_saved_recordings(tmp_path)]
    assert reasons[1:] == ["LIMIT_SWITCH", "request"]


def test_pruning_follows_sequence_numbers_and_ignores_other_files(tmp_path):
    names = ["000009-20300101T000000Z-A.mcap", "000010-19700101T000000Z-B.mcap", "user.mcap"]
    for name in names:
        (tmp_path / name).write_bytes(bytes(100))
    retention.allocate_recording_path(tmp_path, "C").write_bytes(bytes(100))
    retention.prune_recordings(tmp_path, 250)
    assert sorted(path.name[:6] for path in tmp_path.iterdir()) == ["000010", "000011", "user.m"]
    retention.prune_recordings(tmp_path, 1)
    assert sorted(path.name[:6] for path in tmp_path.iterdir()) == ["000011", "user.m"]


def test_pruning_a_full_disk_frees_only_the_required_space(tmp_path, monkeypatch):
    for _ in range(4):
        retention.allocate_recording_path(tmp_path, "OLD").write_bytes(bytes(100))
    disk_usage = SimpleNamespace(free=retention.DISK_RESERVE_BYTES)
    monkeypatch.setattr(shutil, "disk_usage", lambda _: disk_usage)
    retention.free_disk_space(tmp_path, required_bytes=150)
    assert sorted(path.name[:6] for path in tmp_path.iterdir()) == ["000003", "000004"]


@pytest.mark.parametrize(
    ("free_bytes", "disk_mb", "expected_numbers"),
    [
        (10_000_000, 500.0, [1, 2, 3, 4]),
        (10_000_000, 1.0, [1, 2, 3, 4]),
        (31_000_000, 500.0, [2, 3, 4, 5]),
        (35_000_000, 500.0, [1, 2, 3, 4, 5]),
    ],
)
def test_recordings_are_deleted_only_if_that_lets_the_save_succeed(
    tmp_path, monkeypatch, free_bytes, disk_mb, expected_numbers
):
    def get_used_bytes():
        return sum(path.stat().st_size for path in list_saved_recordings(tmp_path))

    for _ in range(4):
        path = retention.allocate_recording_path(tmp_path / "recordings", "OLD")
        path.write_bytes(bytes(4_000_000))
    disk_bytes = free_bytes + get_used_bytes()
    monkeypatch.setattr(
        shutil, "disk_usage", lambda _: SimpleNamespace(free=disk_bytes - get_used_bytes())
    )
    overrides = {**SHORT_WINDOW_OVERRIDES, "recorder.disk_mb": disk_mb}
    with open_recorded_axis(tmp_path, overrides) as axis:
        trigger_and_reset_fault(axis)
    assert [int(path.name[:6]) for path in list_saved_recordings(tmp_path)] == expected_numbers
    assert call_handler(axis.recorder, "recordings")["saved"] == (5 in expected_numbers)


def test_save_keeps_the_directory_within_its_quota(tmp_path):
    old_path = retention.allocate_recording_path(tmp_path / "recordings", "OLD")
    old_path.write_bytes(bytes(999_000))
    with open_recorded_axis(tmp_path, {**SHORT_WINDOW_OVERRIDES, "recorder.disk_mb": 1.0}) as axis:
        trigger_and_reset_fault(axis)
    assert [path.name[:6] for path in list_saved_recordings(tmp_path)] == ["000002"]


def raise_disk_full(_):
    raise OSError(errno.ENOSPC, "No space left on device")


@pytest.mark.parametrize(
    ("patch_target", "name", "replacement", "expected_message"),
    [
        (background_writer, "_sync_file", raise_disk_full, "No space left"),
        (shutil, "disk_usage", lambda _: SimpleNamespace(free=10**6), "32 MB"),
    ],
)
def test_full_disk_is_reported_and_the_axis_keeps_running(
    tmp_path, monkeypatch, patch_target, name, replacement, expected_message
):
    monkeypatch.setattr(patch_target, name, replacement)
    with open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis:
        axis.client.enable_axis()
        call_handler(axis.recorder, "record")
        axis.client.move_to(8)
        report = wait_for_writers(axis)
        assert axis.connection.status.phase == AxisPhase.RUNNING
    assert report["failed"] == 1
    assert expected_message in report["problem"]


def test_a_suspended_loop_ends_the_wait_for_a_recording(tmp_path, monkeypatch):
    with open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis:
        assert call_handler(axis.recorder, "record") == {"after_s": 0.2}
        assert call_handler(axis.recorder, "recordings")["saving"]
        with monkeypatch.context() as patch:
            patch.setattr(type(axis.connection), "record_age_s", 5.0)
            report = call_handler(axis.recorder, "recordings")
        assert not report["saving"] and "does not respond" in report["problem"]
        assert wait_for_writers(axis)["saved"] == 1


def test_service_processes_events_while_disk_writes_block(tmp_path, monkeypatch):
    disk_ready = threading.Event()
    monkeypatch.setattr(background_writer, "_sync_file", lambda _: disk_ready.wait(30))
    with open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis:
        for _ in range(3):
            call_handler(axis.recorder, "record")
            axis.client.move_to(axis.stage.position_mm + 1, 4)
        with pytest.raises(HallservoError, match="still being written"):
            call_handler(axis.recorder, "record")
        disk_ready.set()
        assert wait_for_writers(axis)["saved"] == 3


def test_failure_to_write_a_full_run_raises_an_error(tmp_path, monkeypatch):
    monkeypatch.setattr(background_writer, "_sync_file", raise_disk_full)
    with (
        pytest.raises(HallservoError, match="No space"),
        open_recorded_axis(None, LOW_RATE_OVERRIDES, tmp_path / "run.mcap"),
    ):
        pass


def test_recording_never_overwrites_another_file_type(cli, tmp_path):
    (tmp_path / "rig.yaml").write_text("version: 1\n")
    assert "is not a recording" in cli("demo", "--record", "rig.yaml").stderr
    assert "is a directory" in cli("demo", "--record", ".").stderr
    assert (tmp_path / "rig.yaml").read_text() == "version: 1\n"


def test_ring_buffer_is_saved_when_the_loop_crashes(cli, tmp_path):
    with (
        pytest.raises(HallservoError, match="died"),
        open_recorded_axis(tmp_path, SHORT_WINDOW_OVERRIDES) as axis,
    ):
        axis.client.move_to(5)
        axis.connection._channel.peer_closed = True
        axis.run_for(0.1)
    assert cli("explain", tmp_path, "--json").json["fault"] == "LOOP_DIED"


@pytest.fixture(scope="module")
def loop_messages():
    messages = []
    with open_recorded_axis(None, LOW_RATE_OVERRIDES) as axis:
        for message_type in (TickRecord, SnapshotMessage):
            axis.connection.add_subscriber(message_type, messages.append)
        axis.run_for(6)
    return messages


def fill_ring_buffer(messages, on_error=None):
    ring_buffer = RingBuffer(1.0, 200, on_error)
    for message in messages:
        if isinstance(message, TickRecord):
            ring_buffer.add_tick(message)
        else:
            ring_buffer.add_snapshot(message)
    return ring_buffer


def test_snapshot_is_discarded_when_its_tick_was_dropped(loop_messages):
    def is_dropped(message):
        return isinstance(message, TickRecord) and 1000 <= message.number < 1005

    entries = fill_ring_buffer(filterfalse(is_dropped, loop_messages)).entries
    snapshots = [RecordedSnapshot(entry) for entry in entries if entry.topic == STATE_TOPIC]
    assert [snapshot.tick_index for snapshot in snapshots] == [800, 1200]
    for block in [TickBlock(entry) for entry in entries if entry.topic != STATE_TOPIC]:
        assert block.get_values("number") == list(range(block.first_tick, block.end_tick))


def test_ring_buffer_stays_bounded_when_snapshots_stop(loop_messages):
    def is_dropped(message):
        return isinstance(message, SnapshotMessage) and message.tick_number != 200

    assert len(fill_ring_buffer(filterfalse(is_dropped, loop_messages)).entries) <= 12


def test_encoding_error_is_reported_once_and_recording_continues(loop_messages):
    errors = []
    records = [message for message in loop_messages if isinstance(message, TickRecord)][:100]
    unencodable_records = [record._replace(true_mm=object()) for record in records[:60]]
    ring_buffer = fill_ring_buffer(unencodable_records + records[60:], errors.append)
    assert (len(errors), len(ring_buffer.entries)) == (1, 2)


def test_signals_topic_has_a_schema_and_one_indexed_message_per_tick(full_run_recording):
    with full_run_recording.open("rb") as file:
        reader = make_reader(file, validate_crcs=True)
        messages = list(reader.iter_messages(["/signals"]))
        attachment_names = {attachment.name for attachment in reader.iter_attachments()}
    assert attachment_names == {"setup.json", "configuration.yaml"}
    schema, channel, _ = messages[0]
    assert (schema.encoding, channel.message_encoding) == ("jsonschema", "json")
    rows = [json.loads(message.data, parse_constant=pytest.fail) for _, _, message in messages]
    assert [row["tick"] for row in rows] == list(range(len(rows)))
    assert set().union(*rows) <= json.loads(schema.data)["properties"].keys()
    assert all(abs(row["position_mm"] - row["true_mm"]) < 0.02 for row in rows)
    assert rows[-1]["fault"] == Fault.FOLLOWING_ERROR.code
    assert messages[1][2].log_time - messages[0][2].log_time == 5_000_000
