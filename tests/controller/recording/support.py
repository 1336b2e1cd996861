"""Creates recordings in simulated time, and writes modified copies of them."""

import json
from contextlib import contextmanager

from mcap.reader import make_reader

from controller.recording.entries import TOPICS_BY_CHANNEL_ID, RecordingEntry
from controller.recording.reader import RecordingReader
from controller.recording.writer import RecordingWriter
from controller.scenarios.reference_rig import build_paper_settings
from controller.service.recorder import FlightRecorder
from tests.scenarios.harness import open_axis_fixture

# 200 Hz, which simulates 5 times as fast as the default 1000 Hz.
LOW_RATE_OVERRIDES = {
    name: getattr(build_paper_settings(), name) for name in ("loop", "control", "limits")
}


@contextmanager
def open_recorded_axis(state_directory, overrides=None, full_run_path=None, **options):
    recorders = []

    def attach_recorder(session):
        recorders.append(FlightRecorder(session, "x", full_run_path))

    with open_axis_fixture(
        overrides, state_directory=state_directory, prepare=attach_recorder, **options
    ) as axis:
        axis.recorder = recorders[0]
        yield axis


def list_saved_recordings(state_directory):
    return sorted((state_directory / "recordings").glob("*.mcap"))


def call_handler(recorder, action, **request):
    responses = []
    recorder.handlers[action](request, responses.append)
    return json.loads(json.dumps(responses[0], default=str))


def rewrite_recording(
    source, target, edit_entry=lambda content: content, edit_header=lambda header: header
):
    """`edit_entry` receives each entry's parsed JSON, and returns it, or None to drop the entry."""
    source_header = RecordingReader(source).header
    with source.open("rb") as source_file, target.open("wb") as target_file:
        writer = RecordingWriter(target_file, edit_header(source_header))
        messages = make_reader(source_file).iter_messages(TOPICS_BY_CHANNEL_ID.values())
        for _, channel, message in messages:
            if (content := edit_entry(json.loads(message.data))) is not None:
                time_ns = message.log_time - source_header.epoch_ns
                entry = RecordingEntry(channel.topic, time_ns, json.dumps(content).encode())
                writer.write_entry(entry)
        writer.finish_file()
    return target


def write_copy_without_block(source, target, first_tick):
    return rewrite_recording(
        source, target, lambda content: None if content.get("first") == first_tick else content
    )
