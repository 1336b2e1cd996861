import csv
import io
import tracemalloc

import numpy as np
import pytest
import soundfile

from controller.errors import HallservoError
from tools.benchmarks.collision.scenarios import (
    ALTERNATE_SPECTRUM,
    LABELS,
    VibrationScenario,
    generate_labelled_windows,
    simulate_collision_run,
    simulate_normal_run,
)
from tools.cli import main
from tools.tables.vibration_recordings import open_vibration_recording

RATE_HZ = 8000
STAGE = VibrationScenario(ALTERNATE_SPECTRUM, RATE_HZ)
VALUES = np.random.default_rng(0).normal(0, 0.3, (400, 3)).round(5)


def simulate_signal(label, window_count, seed=0):
    rng = np.random.default_rng([seed, LABELS.index(label)])
    return generate_labelled_windows(STAGE, label, window_count, rng).samples[0] / 4


def write_wav(path, samples, subtype="PCM_16", rate_hz=RATE_HZ):
    path.parent.mkdir(parents=True, exist_ok=True)
    soundfile.write(path, samples, rate_hz, subtype)
    return path


def parse_rows(result):
    assert result.exit_code == 0, result.stderr
    return list(csv.DictReader(io.StringIO(result.stdout)))


def compute_label_fraction(result, label):
    return np.mean([row["label"] == label for row in parse_rows(result)])


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    directory = tmp_path_factory.mktemp("recordings")
    for label in LABELS:
        for index, segment in enumerate(simulate_signal(label, 60).reshape(60, -1)):
            write_wav(directory / label.upper() / f"{index}.WAV", segment)
    with pytest.raises(SystemExit) as exit_info:
        main(["collision", "train", str(directory), "-o", str(directory / "model.json")])
    assert not exit_info.value.code
    return directory / "model.json"


@pytest.mark.parametrize(
    ("label", "subtype"), list(zip(LABELS, ["PCM_24", "FLOAT", "PCM_32"], strict=True))
)
def test_training_on_short_segments_of_another_stage_is_gain_invariant(
    cli, model, tmp_path, label, subtype
):
    path = write_wav(tmp_path / "a.wav", simulate_signal(label, 100, 1) / 3, subtype)
    result = cli("collision", "classify", model, path)
    assert [row["time_s"] for row in parse_rows(result)] == [f"{n / 2}" for n in range(100)]
    assert compute_label_fraction(result, label) >= 0.93


def test_training_on_normal_data_only_detects_in_three_channels_with_gravity(cli, tmp_path):
    def build_three_channels(label, seed):
        signal = simulate_signal(label, 60, seed)
        noise = np.random.default_rng(seed).normal(0, 0.02, 240_000)
        return np.column_stack((0 * signal, signal, 0.9 + noise))

    write_wav(tmp_path / "recordings/normal/long.wav", build_three_channels("normal", 0), "FLOAT")
    metrics = cli("collision", "train", "recordings", "-o", "m.json", "--json").json
    peaks_hz = [band["peak_hz"] for band in metrics["bands"]]
    assert peaks_hz == pytest.approx([420, 930, 1310, 1720], abs=8)
    assert "Orders of the" in (tmp_path / "m.report.html").read_text()
    for label, expected, min_fraction in [("normal", "normal", 0.95), ("x", "collision", 0.85)]:
        path = write_wav(tmp_path / "a.wav", build_three_channels(label, 1), "FLOAT")
        result = cli("collision", "classify", "m.json", path)
        assert compute_label_fraction(result, expected) >= min_fraction


def test_a_motion_file_used_in_training_is_required_for_classification(cli, tmp_path):
    stage, rng = VibrationScenario(variable_speed=True, impacts=True), np.random.default_rng(3)
    collision = simulate_collision_run(stage, "x", 1.0, rng)
    for name, segment in [
        ("recordings/normal/a", simulate_normal_run(stage, 30, rng)),
        ("hit", collision.segment),
    ]:
        write_wav(tmp_path / f"{name}.wav", segment.samples.T, "FLOAT", 10_000)
        header = "time_s,velocity_x,velocity_y"
        np.savetxt(f"{name}.motion.csv", segment.motion, "%.10g", ",", header=header, comments="")
    assert (
        cli("collision", "train", "recordings", "-o", "m.json", "--json").json["motion_axes"] == 2
    )
    alarm = parse_rows(cli("collision", "classify", "m.json", "hit.wav", "--alarms"))[0]
    assert 0 < float(alarm["time_s"]) - collision.onset_s < 0.01
    labels = [row["label"] for row in parse_rows(cli("collision", "classify", "m.json", "hit.wav"))]
    assert labels.index("collision") == int(collision.onset_s / 0.5)
    (tmp_path / "hit.motion.csv").unlink()
    assert "hit.motion.csv is missing" in cli("collision", "classify", "m.json", "hit.wav").stderr


def test_the_paper_method_trains_without_headers_and_reports_the_assumed_rate(cli, tmp_path):
    rng = np.random.default_rng(0)
    for label in LABELS:
        (tmp_path / "recordings" / label).mkdir(parents=True)
        samples = generate_labelled_windows(VibrationScenario(), label, 8, rng).samples[0]
        (tmp_path / "recordings" / label / "a.csv").write_text(
            "\n".join(map(str, samples.tolist()))
        )
    result = cli("collision", "train", "recordings", "-o", "m.json", "--paper", "--json")
    assert "10000 Hz is assumed" in result.stderr
    assert result.json["method"] == "paper"
    result = cli("collision", "classify", "m.json", "recordings/x/a.csv")
    assert compute_label_fraction(result, "x") > 0.5
    other = write_wav(tmp_path / "a.wav", simulate_signal("x", 2))
    assert "--rate-hz 8000" in cli("collision", "classify", "m.json", other).stderr


@pytest.mark.parametrize("options", [(), ("--alarms",)])
def test_classify_reports_a_changed_baseline(cli, model, tmp_path, options):
    for gain in (1, 0.4):
        path = write_wav(tmp_path / "a.wav", gain * simulate_signal("normal", 8, 2))
        result = cli("collision", "classify", model, path, *options)
        assert ("baseline differs" in result.stderr) == (gain != 1)
        assert not (options and parse_rows(result))


def test_classify_needs_no_more_memory_for_a_longer_file(cli, model, tmp_path):
    peaks = []
    for repeats in (3, 15):
        path = write_wav(tmp_path / "a.wav", np.tile(simulate_signal("normal", 20), repeats))
        tracemalloc.start()
        assert len(parse_rows(cli("collision", "classify", model, path))) == 20 * repeats
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] < 1.3 * peaks[0]


def test_invalid_input_is_rejected_with_its_cause(cli, model, tmp_path):
    valid_samples = simulate_signal("normal", 8)
    (tmp_path / "invalid.wav").write_bytes(b"RIFFjunk")
    stereo_samples = np.column_stack((valid_samples, valid_samples))
    for path, cause in [
        (tmp_path / "invalid.wav", "cannot be read as audio"),
        (tmp_path / "absent.csv", "No such file"),
        (write_wav(tmp_path / "short.wav", valid_samples[:100]), "shorter than half a second"),
        (write_wav(tmp_path / "two.wav", stereo_samples), "2 channels"),
        (write_wav(tmp_path / "slow.wav", valid_samples, rate_hz=2000), "Nyquist frequency"),
        (write_wav(tmp_path / "nan.wav", valid_samples * np.nan, "FLOAT"), "not finite"),
    ]:
        result = cli("collision", "classify", model, path)
        assert (result.exit_code, result.stdout) == (1, "")
        assert cause in result.stderr
    assert "no subdirectory named normal" in cli("collision", "train", ".", "-o", "m").stderr
    segment = write_wav(tmp_path / "recordings/normal/a.wav", valid_samples)
    assert "would overwrite" in cli("collision", "train", "recordings", "-o", segment).stderr
    write_wav(segment, 0 * valid_samples)
    assert "are constant" in cli("collision", "train", "recordings", "-o", "m").stderr


def format_table(header, row, decimal="."):
    lines = [row.format(t=n / 2000, ms=n / 2, n=n, v=v) for n, v in enumerate(VALUES)]
    return header + "\n".join(lines).replace(".", decimal) + "\n"


LABVIEW = "LabVIEW Measurement,\nSamples,400,401,400,400,\nDelta_X,1.0,0.0005,0.0005,0.0005,\n"
LAYOUTS = {
    "plain": format_table("time_s,x,y,z\n", "{t},{v[0]},{v[1]},{v[2]}"),
    "no header": format_table("", "{t} {v[0]} {v[1]} {v[2]}"),
    "spreadsheet": format_table(
        "Run 7;;;\n\nTime (ms);Z;Y;X\n", "{ms};{v[2]};{v[1]};{v[0]}\n;;;", ","
    ),
    "units row": format_table(
        "Time\tax\tay\taz\tTemp\nms\tg\tg\tg\tC\n", "{ms}\t{v[0]}\t{v[1]}\t{v[2]}\t21.5"
    ),
    "stated rate": format_table("# Sample rate: 2 kHz\nindex,a,b,c\n", "{n},{v[0]},{v[1]},{v[2]}"),
    "commented header": format_table("#time,accel_x,accel_y,accel_z\n", "{t},{v[0]},{v[1]},{v[2]}"),
    "dates": format_table("stamp,x,y,z\n", "2026-03-01T10:00:0{t:.4f},{v[0]},{v[1]},{v[2]}"),
    "labview": format_table(
        LABVIEW + "X_Value,drive,acc1,acc2,acc3,Comment\n", ",0.5,{v[0]},{v[1]},{v[2]}"
    )
    + ",0.5,,,\n",
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_all_text_layouts_parse_to_the_same_samples(tmp_path, layout):
    (tmp_path / "a.csv").write_text(LAYOUTS[layout])
    recording = open_vibration_recording(tmp_path / "a.csv", None, [])
    assert recording.rate_hz == 2000
    assert np.allclose(np.hstack(list(recording.iter_blocks())).T, VALUES)


@pytest.mark.parametrize(
    ("old", "new", "cause"),
    [
        (f"0.1,{VALUES[200, 0]},", "0.1,,", "sample 201 is empty"),
        (f"0.1,{VALUES[200, 0]},", "0.1,oops,", "a.csv:202"),
        ("\n0.0,", "\nca. 0,", "a.csv:2"),
        ("\n0.1,", "\n0.15,", "time jumps"),
        ("time_s", "time_ns", "name the column time_ms"),
    ],
)
def test_a_malformed_table_is_rejected_with_its_cause(tmp_path, old, new, cause):
    (tmp_path / "a.csv").write_text(LAYOUTS["plain"].replace(old, new))
    with pytest.raises(HallservoError, match=cause):
        list(open_vibration_recording(tmp_path / "a.csv", None, []).iter_blocks())


def test_real_labview_files_are_read_and_two_shaker_runs_are_distinguished(
    cli, tmp_path, third_party_directory
):
    baseline_path, shock_path = sorted((third_party_directory / "recordings/accel").glob("*.lvm"))
    (tmp_path / "recordings/normal").mkdir(parents=True)
    (tmp_path / "recordings/normal/a.lvm").symlink_to(baseline_path)
    assert cli("collision", "train", "recordings", "-o", "m.json", "--json").json["channels"] == 2
    baseline_result = cli("collision", "classify", "m.json", baseline_path)
    assert compute_label_fraction(baseline_result, "normal") > 0.9
    shock_result = cli("collision", "classify", "m.json", shock_path)
    assert compute_label_fraction(shock_result, "collision") > 0.9
    alarm_result = cli("collision", "classify", "m.json", shock_path, "--alarms")
    # The level differs from the start. After 5 s it also changes within the run, by up to 6 dB.
    assert all(float(row["time_s"]) > 5 for row in parse_rows(alarm_result))
    assert "baseline differs" in alarm_result.stderr
