"""`hallservo replay`: bit-exact replay, overrides, and truncated or invalid files."""

import json
import struct
import tracemalloc
from dataclasses import replace
from functools import partial
from importlib.resources import files

import pytest
from mcap.writer import Writer

from controller.recording.codec import decode_float_column, encode_column
from controller.recording.reader import RecordingReader
from controller.recording.replay import Replayer
from tests.controller.recording.support import (
    LOW_RATE_OVERRIDES,
    open_recorded_axis,
    rewrite_recording,
    write_copy_without_block,
)


def get_status_columns(content):
    return content["ticks"]["fields"]["outputs"]["fields"]["signals"]["fields"]


def test_demo_replays_bit_exactly(cli):
    assert cli("demo", "--paper", "--record", "run.mcap", "--json").exit_code == 0
    results = cli("replay", "run.mcap", "--json").json
    assert results["ticks"] > 2000
    assert (results["mismatches"], results["snapshot_mismatches"]) == (0, 0)
    assert (results["skipped_ticks"], results["notes"]) == (0, [])


def test_mid_run_recording_with_auxiliary_tasks_replays_exactly(cli, collision_recording):
    first = next(RecordingReader(collision_recording).iter_items())
    assert first.tick_index > 0
    assert first.components.keys() >= {"ranging", "collision_detector"}
    results = cli("replay", collision_recording, "--json").json
    assert results["snapshots"] >= 1
    assert (results["mismatches"], results["snapshot_mismatches"]) == (0, 0)
    assert [fault["fault"] for fault in results["replayed_faults"]] == ["COLLISION"]


def test_gain_override_gives_mismatches_and_an_open_loop_note(cli, full_run_recording, tmp_path):
    options = ("--set", "control.kp_n_per_mm=1.5", "--plot", "plot.png")
    result = cli("replay", full_run_recording, *options)
    assert result.exit_code == 0
    assert "outputs.drive.force_n" in result.stdout
    assert "not re-simulated" in result.stdout
    assert (tmp_path / "plot.png").stat().st_size > 10_000


def test_config_override_applies_only_the_keys_that_differ(cli, collision_recording, tmp_path):
    text = RecordingReader(collision_recording).header.configuration
    (tmp_path / "same.yaml").write_text(text.replace("spin_us: 150.0", "spin_us: 10"))
    unchanged_results = cli("replay", collision_recording, "--config", "same.yaml", "--json").json
    assert (unchanged_results["mismatches"], unchanged_results["changes"]) == (0, [])
    assert "loop.spin_us" in unchanged_results["notes"][-1]
    (tmp_path / "moved.yaml").write_text(text.replace("collision.json", "missing.json"))
    moved_results = cli("replay", collision_recording, "--config", "moved.yaml", "--json").json
    assert moved_results["mismatches"] == 0
    assert "missing.json does not exist here" in moved_results["notes"][-1]
    (tmp_path / "warn.yaml").write_text(text.replace("reaction: stop", "reaction: warn"))
    warn_results = cli("replay", collision_recording, "--config", "warn.yaml", "--json").json
    assert warn_results["changes"] == ["collision.reaction = warn"]
    assert "COLLISION" not in [fault["fault"] for fault in warn_results["replayed_faults"]]


def test_lower_following_error_limit_faults_earlier(cli, full_run_recording):
    assignment = "limits.following_error_mm=0.5"
    results = cli("replay", full_run_recording, "--set", assignment, "--json").json
    recorded, replayed = results["recorded_faults"][0], results["replayed_faults"][0]
    assert replayed["fault"] == recorded["fault"] == "FOLLOWING_ERROR"
    assert replayed["tick"] < recorded["tick"]


def test_model_override_changes_the_position_estimate(cli, full_run_recording):
    model = files("models.position") / "reference-paper.onnx"
    results = cli("replay", full_run_recording, "--model", model, "--json").json
    assert 0 < results["differences"]["outputs.signals.position_mm"]["largest"] < 0.1


def test_overridden_detector_or_ranging_method_resets_its_state(cli, collision_recording, tmp_path):
    model = (collision_recording.parents[1] / "collision.json").read_bytes()
    (tmp_path / "new.json").write_bytes(model + b"\n")
    changes = ("--set", "collision.model=new.json", "--set", "ranging.method=paper")
    results = cli("replay", collision_recording, *changes, "--json").json
    assert results["changes"] == ["ranging.method = paper", "the collision model new.json"]
    assert [fault["fault"] for fault in results["replayed_faults"]] == ["COLLISION"]
    assert any(name.startswith("state.ranging") for name in results["differences"])


@pytest.mark.parametrize(
    ("assignment", "expected_message"),
    [
        ("control.kp=1", "control.kp is an unknown key"),
        ("control.kp_n_per_mm=1,5", "not a finite number"),
        ("loop.rate_hz=500", "A replay can change"),
        ("kp", "KEY=VALUE"),
        ("hall.model=none.onnx", "cannot be read"),
    ],
)
def test_invalid_override_is_rejected(cli, full_run_recording, assignment, expected_message):
    result = cli("replay", full_run_recording, "--set", assignment)
    assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr


def test_one_bit_error_fails_the_replay_and_a_different_build_is_reported(
    cli, full_run_recording, tmp_path
):
    def inject_bit_error(content):
        if content.get("first") == 400:
            values = decode_float_column(get_status_columns(content)["position_mm"]).copy()
            values.view("i8")[3] += 1
            get_status_columns(content)["position_mm"] = encode_column(values.tolist())
        return content

    def replace_processor(header):
        return replace(header, build=header.build | {"processor": "other"})

    path = tmp_path / "x.mcap"
    rewrite_recording(full_run_recording, path, inject_bit_error, replace_processor)
    result = cli("replay", path, "--json")
    results = json.loads(result.stdout)
    assert (result.exit_code, results["mismatches"], results["same_build"]) == (1, 1, False)
    difference = results["differences"]["outputs.signals.position_mm"]
    assert difference["first_tick"] == 403
    assert 0 < difference["largest"] < 1e-14


def test_gap_is_reported_and_replay_resumes_at_the_next_snapshot(cli, full_run_recording, tmp_path):
    path = write_copy_without_block(full_run_recording, tmp_path / "x.mcap", first_tick=240)
    results = cli("replay", path, "--json").json
    assert results["gaps"] == [{"first_tick": 240, "ticks": 20}]
    assert (results["skipped_ticks"], results["mismatches"]) == (140, 0)


def test_truncated_file_is_read_up_to_the_truncation(cli, full_run_recording, tmp_path):
    content, tick_counts = full_run_recording.read_bytes(), []
    for size in (0, 5, 300, *(len(content) * n // 7 for n in range(1, 7)), len(content) - 9):
        # A journalling file system may leave zeros in blocks that were allocated but not written.
        (tmp_path / "truncated.mcap").write_bytes(content[:size] + bytes(size % 2 * 4096))
        result = cli("explain", "truncated.mcap", "--json")
        tick_counts.append(0 if result.exit_code else result.json["ticks"])
        assert not result.exit_code or result.stderr.startswith("truncated.mcap")
    assert tick_counts == sorted(tick_counts)
    assert len(set(tick_counts)) > 4
    (tmp_path / "truncated.mcap").write_bytes(content[: len(content) * 4 // 7])
    results = cli("replay", "truncated.mcap", "--json").json
    assert results["cut_short"] is True
    assert (results["ticks"], results["mismatches"]) == (tick_counts[6], 0)


def test_corrupt_chunk_is_skipped_and_the_rest_is_read(cli, full_run_recording, tmp_path):
    content = bytearray(full_run_recording.read_bytes())
    offset = [offset for offset, _ in RecordingReader(full_run_recording).iter_chunks()][1]
    content[offset + 1000] ^= 1
    (tmp_path / "x.mcap").write_bytes(content)
    results = cli("replay", "x.mcap", "--json").json
    assert (len(results["gaps"]), results["mismatches"], results["cut_short"]) == (1, 0, False)
    assert "Corrupt chunks" in results["notes"][0]


@pytest.mark.parametrize("command", ["replay", "explain"])
def test_invalid_recording_file_is_rejected(cli, command, full_run_recording, tmp_path):
    (tmp_path / "text.mcap").write_text("time,position\n")
    writer = Writer(str(tmp_path / "foreign.mcap"))
    writer.start()
    writer.finish()
    chunk_header = struct.pack("<BQ", 6, 2**60)
    (tmp_path / "oversized.mcap").write_bytes(full_run_recording.read_bytes()[:8] + chunk_header)
    for name, edit_header in {
        "invalid_header": partial(replace, sensor_count=10**9),
        "newer": partial(replace, format_version=3),
    }.items():
        path = tmp_path / f"{name}.mcap"
        rewrite_recording(full_run_recording, path, lambda _: None, edit_header)
    for name, expected_message in {
        "text": "not a hallservo recording",
        "foreign": "not a hallservo recording",
        "oversized": "before its first tick",
        "invalid_header": "malformed",
        "newer": "newer format 3",
        "missing": "No such file",
    }.items():
        result = cli(command, f"{name}.mcap")
        assert (result.exit_code, expected_message in result.stderr) == (1, True), result.stderr
    result = cli(command, full_run_recording, "--plot", full_run_recording)
    assert "would overwrite" in result.stderr


def test_recording_of_another_release_opens_even_if_it_cannot_be_replayed(
    cli, full_run_recording, tmp_path
):
    def convert_to_older_schema(content):
        if "ticks" in content:
            del content["ticks"]["fields"]["inputs"]["fields"]["vibration"]
            status_columns = get_status_columns(content)
            status_columns["removed_field"] = status_columns.pop("collision_score")
        return content

    path = rewrite_recording(full_run_recording, tmp_path / "a.mcap", convert_to_older_schema)
    results = cli("replay", path, "--json").json
    assert results["mismatches"] == 0
    assert "tick_inputs.vibration" in results["notes"][0]

    def rename_type(content):
        text = json.dumps(convert_to_older_schema(content))
        return json.loads(text.replace('"tick_inputs"', '"removed_type"'))

    path = rewrite_recording(full_run_recording, tmp_path / "b.mcap", rename_type)
    assert "`explain` and `scope` still open it" in cli("replay", path).stderr
    assert cli("explain", path, "--json").json["fault"] == "FOLLOWING_ERROR"


@pytest.mark.slow
def test_memory_does_not_grow_with_the_file(tmp_path):
    peak_bytes = []
    for duration_s in (1, 3, 30):
        with open_recorded_axis(None, LOW_RATE_OVERRIDES, tmp_path / "run.mcap") as axis:
            axis.run_for(duration_s)
        tracemalloc.start()
        Replayer(RecordingReader(tmp_path / "run.mcap")).run_replay()
        peak_bytes.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peak_bytes[2] < 1.3 * peak_bytes[1]
