"""Sample rates, missing samples and size limits of vibration recordings."""

from datetime import datetime, timedelta
from unittest import mock

import numpy as np
import pytest
import soundfile
from hypothesis import given, settings
from hypothesis import strategies as st

from controller.errors import HallservoError
from tools.tables import source, vibration_dataset
from tools.tables.vibration_recordings import VibrationRecording, open_vibration_recording

RATE_HZ = 8000
SAMPLES = np.random.default_rng(0).normal(0, 0.3, (3000, 2)).round(4)
SAMPLE_ROWS = [f"{x},{y}" for x, y in SAMPLES]
TIMES_S = np.arange(len(SAMPLES)) / RATE_HZ
START_TIME = datetime(2026, 3, 2, 23, 59, 59, 900_000)
TIME_FORMATS = {
    "seconds": lambda time_s: f"{time_s:.6f}",
    "with unit": lambda time_s: f"{time_s:.6f} s",
    "epoch": lambda time_s: f"{1772443800 + time_s:.6f}",
    "iso": lambda time_s: f"{START_TIME + timedelta(seconds=time_s):%Y-%m-%dT%H:%M:%S.%fZ}",
    "local": lambda time_s: f"{START_TIME + timedelta(seconds=time_s):%m/%d/%Y %I:%M:%S.%f %p}",
}


def read_file(path):
    recording = open_vibration_recording(path, None, [])
    return recording.rate_hz, np.hstack(list(recording.iter_blocks())).T


def read_lines(directory, lines):
    (directory / "a.csv").write_text("\n".join(lines) + "\n")
    return read_file(directory / "a.csv")


def build_timed_lines(times_s, format_time=TIME_FORMATS["seconds"]):
    rows = zip(times_s.tolist(), SAMPLE_ROWS, strict=True)
    return ["time_s,x,y", *(f"{format_time(time_s)},{row}" for time_s, row in rows)]


@pytest.mark.parametrize("time_format", TIME_FORMATS)
def test_every_time_format_gives_the_rate_and_shows_a_gap(tmp_path, time_format):
    lines = build_timed_lines(TIMES_S, TIME_FORMATS[time_format])
    rate_hz, samples = read_lines(tmp_path, lines)
    assert rate_hz == RATE_HZ
    np.testing.assert_allclose(samples, SAMPLES, atol=1e-6)
    with pytest.raises(HallservoError, match=r"a\.csv:1501: the time jumps"):
        read_lines(tmp_path, lines[:1500] + lines[1501:])


@settings(max_examples=25)
@given(
    first_index=st.integers(1, 2999),
    interval=st.integers(20, 3000),
    missing_count=st.sampled_from([1, 2, 10, 400]),
    block_chars=st.integers(5000, 50_000),
)
def test_repeated_gaps_are_reported_at_the_first(
    tmp_path_factory, first_index, interval, missing_count, block_chars
):
    skipped_counts = np.zeros(len(TIMES_S))
    skipped_counts[first_index::interval] = missing_count
    with (
        mock.patch.object(source, "_BLOCK_CHARS", block_chars),
        pytest.raises(HallservoError, match=f"a.csv:{first_index + 2}: the time jumps"),
    ):
        times_s = TIMES_S + np.cumsum(skipped_counts) / RATE_HZ
        read_lines(tmp_path_factory.getbasetemp(), build_timed_lines(times_s))


@pytest.mark.parametrize(
    ("rate_hz", "distort"),
    [
        (8000, lambda times_s: times_s.round(3)),
        (8000, lambda times_s: times_s.round(4)),
        (800, lambda times_s: times_s.round(3)),
        (999, lambda times_s: times_s.round(3)),
        (1600, lambda times_s: times_s[::16].repeat(16)[: len(times_s)]),
        (3200, lambda times_s: times_s + np.random.default_rng(1).uniform(0, 4e-4, len(times_s))),
    ],
)
def test_rounding_bursts_and_jitter_are_no_gap_and_hide_none(tmp_path, rate_hz, distort):
    times_s = distort(np.arange(len(SAMPLES)) / rate_hz)
    assert read_lines(tmp_path, build_timed_lines(times_s))[0] == pytest.approx(rate_hz, rel=1e-3)
    times_s = distort(np.delete(np.arange(len(SAMPLES) + 16), np.s_[1600:1616]) / rate_hz)
    with pytest.raises(HallservoError, match=r"a\.csv:1602: the time jumps"):
        read_lines(tmp_path, build_timed_lines(times_s))


def test_rounding_to_the_period_makes_one_missing_sample_identical_to_a_slower_clock():
    slower_clock_ms = np.round(np.arange(1000) / 0.999)
    np.testing.assert_array_equal(slower_clock_ms, np.delete(np.arange(1001), 500))


@pytest.mark.parametrize("ending", [",0.5,", ",,"])
def test_channels_that_end_early_are_rejected(tmp_path, ending):
    lines = build_timed_lines(TIMES_S)
    lines[2001:] = [line.partition(",")[0] + ending for line in lines[2001:]]
    with pytest.raises(HallservoError, match=r"a\.csv:2002: sample 2001 is empty"):
        read_lines(tmp_path, lines)


def test_short_repeated_gaps_are_found_among_times_rounded_to_milliseconds(tmp_path):
    indices = np.flatnonzero(np.arange(4000) % 1000 < 990)[: len(SAMPLES)]
    with pytest.raises(HallservoError, match=r"a\.csv:992: the time jumps"):
        read_lines(tmp_path, build_timed_lines(indices // 8 / 1000))


@pytest.mark.parametrize(
    ("edit_lines", "cause"),
    [
        (lambda lines: lines[:2000] + lines[1990:], ":2001: the time jumps"),
        (lambda lines: [lines[0], "0,a,b", *lines[2:]], ":2: x is 'a'"),
        (lambda lines: [line.replace(".", ",") for line in lines], ":2: this row has 6 cells"),
        (
            lambda lines: ["t,a,b", *lines[1:50], *(f"{time_s},0.5," for time_s in TIMES_S[49:])],
            ":51: sample 50 is empty or not finite in b",
        ),
    ],
)
def test_damaged_rows_are_not_taken_for_another_layout(tmp_path, edit_lines, cause):
    with pytest.raises(HallservoError, match=cause):
        read_lines(tmp_path, edit_lines(build_timed_lines(TIMES_S)))


def test_a_gap_in_a_sample_counter_is_rejected(tmp_path):
    rows = [f"{index % 1024},{row}" for index, row in enumerate(SAMPLE_ROWS)]
    assert read_lines(tmp_path, ["sample,x,y", *rows])[1].shape == SAMPLES.shape
    with pytest.raises(HallservoError, match=r"a\.csv:102: sample skips 3 samples"):
        read_lines(tmp_path, ["sample,x,y", *rows[:100], *rows[103:]])


@pytest.mark.parametrize(
    ("title", "expected_hz"),
    [
        ("Baud rate: 9600", None),
        ("Baud_rate: 9600", None),
        ("Data rate: 9600 baud", None),
        ("FSR: 2000", None),
        ("FS: 2000 mg", None),
        ("FS: 2000", None),
        ("Rate: 1500 rpm", None),
        ("Serial (baud) rate: 9600", None),
        ("Sample rate: 1500 rpm", None),
        ("Sample rate (rpm): 1500", None),
        ("Sample interval: 5 mm", None),
        ("Sampling rate: 0.125 ms", 8000),
        ("Sampling rate: 500 us", 2000),
        ("Sample rate (us): 250", 4000),
        ("Sample rate: 0.1 MS/s", 100_000),
        ("Sample rate (S/s): 8000", 8000),
        ("Sample rate: 8000 samples per second", 8000),
        ("Sample rate: 8000 Channels: 2", 8000),
        ("FS: 16, sample rate: 8000, channels: 2", 8000),
        ("fs = 8 kHz", 8000),
        ("Sample rate: 8.000000e+03", 8000),
        ("Sample rate: 8 000 Hz", 8000),
        ("Sample rate: 8,000 Hz", 8000),
        ("Sample rate: 8.000 Hz", 8000),
        ("Sample rate,8000", 8000),
        ("Sampling frequency (kHz): 1,6", 1600),
        ("Baud rate: 9600, sample rate: 8 kS/s", 8000),
        ("Sample interval: 125 µs", 8000),
    ],
)
def test_only_a_title_that_states_the_sample_rate_sets_it(tmp_path, title, expected_hz):
    rate_hz, samples = read_lines(tmp_path, [title, "x,y", *SAMPLE_ROWS[:50]])
    assert (rate_hz, len(samples)) == (pytest.approx(expected_hz), 50)


def test_rows_beside_the_settings_of_an_oscilloscope_are_read(tmp_path):
    prefixes = ["Record Length,3e+03,", "Sample Interval,1.25e-04,", "Source,CH1,", "Units,V,"]
    rows = zip(prefixes + [",,"] * 2996, build_timed_lines(TIMES_S)[1:], strict=True)
    rate_hz, samples = read_lines(tmp_path, list(map(",".join, rows)))
    assert rate_hz == RATE_HZ
    np.testing.assert_allclose(samples, SAMPLES, atol=1e-6)


@pytest.mark.parametrize("suffix", [".wav", ".flac"])
def test_a_truncated_audio_file_is_rejected(tmp_path, suffix):
    path = tmp_path / f"a{suffix}"
    soundfile.write(path, np.tile(SAMPLES / 4, (10, 1)), RATE_HZ)
    path.write_bytes(path.read_bytes()[:50_000])
    with pytest.raises(HallservoError, match=r"truncated after sample|cannot be read as audio"):
        read_file(path)


def test_the_training_limit_is_checked_before_any_sample_is_read(tmp_path, monkeypatch):
    (tmp_path / "normal").mkdir()
    for name in ("a.wav", "b.wav"):
        soundfile.write(tmp_path / "normal" / name, SAMPLES, RATE_HZ)
    monkeypatch.setattr(vibration_dataset, "MAX_TRAINING_VALUES", 10_000)
    monkeypatch.delattr(VibrationRecording, "iter_blocks")
    with pytest.raises(HallservoError, match=r"b\.wav brings the recordings to over 10,000"):
        vibration_dataset.read_dataset(tmp_path, None, [], print)


@pytest.mark.parametrize("header", ["x,y", "ch1,ch2"])
@pytest.mark.parametrize("empty_cell", ["", "NaN"])
def test_a_channel_that_starts_late_is_rejected_with_the_row(tmp_path, header, empty_cell):
    rows = [f"{x},{y if index >= 1000 else empty_cell}" for index, (x, y) in enumerate(SAMPLES)]
    with pytest.raises(HallservoError, match=r"a\.csv:2: sample 1 is empty"):
        read_lines(tmp_path, [header, *rows])


def test_an_entirely_empty_column_is_no_channel(tmp_path):
    _, samples = read_lines(tmp_path, ["x,y,z", *(f"{row}," for row in SAMPLE_ROWS)])
    assert samples.shape == SAMPLES.shape


@pytest.mark.parametrize("time_scale", [1, 1000, 0])
def test_a_requested_rate_does_not_hide_a_gap(tmp_path, time_scale):
    path, lines = tmp_path / "a.csv", build_timed_lines(TIMES_S * time_scale)
    path.write_text("\n".join(lines))
    recording = open_vibration_recording(path, 8100, [])
    assert recording.rate_hz == 8100
    assert np.hstack(list(recording.iter_blocks())).shape[1] == len(SAMPLES)
    if time_scale:
        path.write_text("\n".join(lines[:1500] + lines[1600:]))
        with pytest.raises(HallservoError, match=r"a\.csv:1501: the time jumps"):
            list(open_vibration_recording(path, 8100, []).iter_blocks())


def test_a_counter_gap_is_rejected_when_the_time_column_is_too_coarse_to_show_it(tmp_path):
    rows = [f"{index},{index // 8},{row}" for index, row in enumerate(SAMPLE_ROWS)]
    header = "sample,time_ms,x,y"
    assert read_lines(tmp_path, [header, *rows, "3000,375,,"])[1].shape == SAMPLES.shape
    with pytest.raises(HallservoError, match=r"a\.csv:2002: sample skips 5 samples"):
        read_lines(tmp_path, [header, *rows[:2000], *rows[2005:]])
