"""The scope's HTTP interface, for a recording and for a running axis."""

import base64
import csv
import io
import re
import socket
from contextlib import closing

import numpy as np
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from controller.core.faults import Fault
from controller.recording.codec import decode_float_column
from controller.storage.paths import DATA_DIRECTORY
from tests.controller.recording.support import (
    rewrite_recording,
    write_copy_without_block,
)
from tests.tools.scope.support import (
    fetch_json,
    fetch_text,
    load_scope_application,
    open_live_axis,
    run_until,
    serve_scope,
)
from tools.scope import views
from tools.scope.application import ScopeApplication
from tools.scope.live_source import LiveSource


@pytest.fixture(scope="module")
def server(full_run_recording):
    with serve_scope(load_scope_application(full_run_recording), ["Rig.example"]) as server:
        yield server


@pytest.fixture(scope="module")
def exported_rows(server):
    return list(csv.DictReader(io.StringIO(fetch_text(server, "/export.csv")[1])))


def get_csv_column(rows, name):
    return np.array([float(row[name] or "nan") for row in rows])


@pytest.mark.parametrize("max_full_resolution_blocks", [400, 2])
def test_decimated_view_has_the_same_extrema_as_the_csv_export(
    server, exported_rows, max_full_resolution_blocks, monkeypatch
):
    monkeypatch.setattr(views, "_MAX_FULL_RESOLUTION_BLOCKS", max_full_resolution_blocks)
    series = fetch_json(server, "/view?buckets=20")["series"]
    assert len(series["time_s"]) <= 40 < 900 < len(exported_rows)
    for name in ("force_n", "error_um", "hall3_mt"):
        displayed, exact = np.array(series[name], float), get_csv_column(exported_rows, name)
        assert np.nanmax(displayed) == pytest.approx(np.nanmax(exact), abs=1e-5)
        assert np.nanmin(displayed) == pytest.approx(np.nanmin(exact), abs=1e-5)


def test_zoomed_view_has_every_tick_and_the_state_at_its_end(server):
    view = fetch_json(server, "/view?from=1&to=1.1")
    assert view["series"]["time_s"] == pytest.approx(np.linspace(1, 1.1, 21))
    assert (view["state"], view["fault"]) == ("operation enabled", None)
    expected_prefix = f"FOLLOWING_ERROR: {Fault.FOLLOWING_ERROR.cause}"
    assert fetch_json(server, "/view")["fault"].startswith(expected_prefix)
    assert fetch_json(server, "/view?from=90&to=99")["series"]["time_s"] == []


def test_trigger_finds_successive_crossings(server, exported_rows):
    def find_trigger_time_s(query):
        return fetch_json(server, f"/trigger?{query}")["time_s"]

    time_s = get_csv_column(exported_rows, "time_s")
    position_mm = get_csv_column(exported_rows, "position_mm")
    falling_edge_query = "signal=position_mm&edge=falling&level=4"
    falling_edge_s = find_trigger_time_s(falling_edge_query)
    assert falling_edge_s == time_s[np.argmax(position_mm < 4)]
    # The position starts above 4 mm, which does not count as a rising edge.
    assert find_trigger_time_s("signal=position_mm&edge=rising&level=4") > falling_edge_s
    assert find_trigger_time_s(f"{falling_edge_query}&after={falling_edge_s + 0.1}") is None
    beyond = np.abs(get_csv_column(exported_rows, "error_um")) > 1000
    assert find_trigger_time_s("signal=error_um&edge=beyond&level=1000") == time_s[beyond.argmax()]


def test_gap_inserts_a_null_into_the_series(full_run_recording, tmp_path):
    path = write_copy_without_block(full_run_recording, tmp_path / "x.mcap", first_tick=240)
    with serve_scope(load_scope_application(path)) as server:
        view = fetch_json(server, "/view?from=1&to=1.6")
    assert view["series"]["force_n"].count(None) == 1
    assert "Gap: 20 ticks were not recorded" in [text for _, text, _ in view["events"]]


def test_spectrum_shows_the_frequency_and_amplitude_of_a_sine(collision_recording, tmp_path):
    sample_offsets, sampling = [0], {}

    def inject_sine(content):
        if "ticks" in content:
            burst = content["ticks"]["fields"]["inputs"]["fields"]["vibration"]["fields"]
            for name in ("rate_hz", "g_per_count"):
                sampling[name] = decode_float_column(burst[name]).max()
            sample_offsets.append(sample_offsets[-1] + sum(burst["samples"]["lengths"]) // 6)
            sine_counts = 1000 * np.sin(2 * np.pi * np.arange(*sample_offsets[-2:]) / 16)
            counts = np.outer(sine_counts, [0, 1, 0]).round().astype("<i2")
            burst["samples"]["data"] = base64.b64encode(counts.tobytes()).decode()
        return content

    path = rewrite_recording(collision_recording, tmp_path / "x.mcap", inject_sine)
    with serve_scope(load_scope_application(path)) as server:
        frequencies_hz, x_mg, y_mg, _ = fetch_json(server, "/view")["spectrum"]
    assert frequencies_hz[np.argmax(y_mg)] == pytest.approx(sampling["rate_hz"] / 16)
    assert max(y_mg) == pytest.approx(1e6 * sampling["g_per_count"] / 2**0.5, rel=0.01)
    assert max(x_mg) < 0.001


def test_heat_map_shows_the_corrected_distances(collision_recording):
    with serve_scope(load_scope_application(collision_recording)) as server:
        view = fetch_json(server, "/view")
    nodes = view["heat_map"]["nodes"]
    assert [nodes[0]["distance_mm"], nodes[8]["distance_mm"]] == pytest.approx([700, 1000], abs=20)
    assert nodes[1] == {"distance_mm": None, "health": "hole"}


@pytest.mark.parametrize(
    ("host", "expected_status"),
    [
        ("localhost:1234", 200),
        ("[::1]:80", 200),
        ("rig.example", 200),
        ("other.example", 403),
        ("localhost.other.example", 403),
        ("192.0.2.1", 403),
        ("[", 403),
        ("", 403),
    ],
)
def test_only_allowed_host_headers_are_accepted(server, host, expected_status):
    assert fetch_text(server, "/view", Host=host)[0] == expected_status


def test_server_is_read_only_and_rejects_invalid_requests(server):
    assert fetch_text(server, "/view", "POST")[0] == 501
    assert fetch_text(server, "/view", **{"Sec-Fetch-Site": "cross-site"})[0] == 403
    for path in ("/../scope.py", "/uplot/LICENSE", "/metrics"):
        assert fetch_text(server, path)[0] == 404
    for path in ("/view?from=x", "/view?span=inf", "/trigger?signal=x", "/trigger"):
        assert fetch_text(server, path)[0] == 400
    for path in ("/view?from=3&to=1", "/view?from=1&to=1", "/view?buckets=-5", "/view?to=-1e300"):
        assert fetch_text(server, path)[0] == 200


def test_page_has_no_external_resources(server):
    page = fetch_text(server, "/")[1]
    names = [*re.findall(r'(?:src|href)="(?!data:)([^"]+)"', page), "charts.js", "panels.js"]
    assert [fetch_text(server, f"/{name}")[0] for name in names] == [200] * 6


def test_stalled_client_does_not_block_other_clients(server):
    with socket.create_connection(server.server_address) as stalled:
        stalled.sendall(b"GET /view HT")
        assert fetch_text(server, "/view")[0] == 200


def test_scope_command_reports_invalid_options(cli, server, full_run_recording, runtime_directory):
    used_port = server.server_address[1]
    assert "Choose another --port" in cli("scope", full_run_recording, "--port", used_port).stderr
    assert "not an IP address" in cli("scope", full_run_recording, "--bind", "everywhere").stderr
    assert cli("scope", full_run_recording, "--axis", "x").exit_code == 2


def fetch_metrics(server):
    families = text_string_to_metric_families(fetch_text(server, "/metrics")[1])
    metrics = {}
    for family in families:
        for sample in family.samples:
            label_values = [value for label, value in sample.labels.items() if label != "axis"]
            metrics[sample.name, *label_values] = sample.value
    return metrics


def test_live_scope_connects_pauses_and_retains_data_on_disconnect(runtime_directory, monkeypatch):
    for name in ("_POLL_INTERVAL_S", "_STATUS_INTERVAL_S", "_RETRY_INTERVAL_S"):
        monkeypatch.setattr(f"tools.scope.live_source.{name}", 0.01)
    with closing(LiveSource("x")) as source, serve_scope(ScopeApplication(source, "x")) as server:
        assert fetch_metrics(server) == {("hallservo_up",): 0}
        with open_live_axis(runtime_directory) as axis:
            axis.client.move_to(7)
            axis.run_for(0.5)
            run_until(axis, lambda: fetch_text(server, "/view")[0] == 200)
            paused_view = fetch_json(server, "/view?pause_id=a")
            axis.drive.limit_switch = True
            run_until(axis, lambda: fetch_json(server, "/view")["fault"])
            assert fetch_json(server, "/view?pause_id=a") == paused_view
            run_until(axis, lambda: fetch_metrics(server)["hallservo_recordings_total", "saved"])
            metrics = fetch_metrics(server)
        run_until(None, lambda: fetch_metrics(server) == {("hallservo_up",): 0})
        last_view = fetch_json(server, "/view")
    assert last_view["error_message"]
    assert last_view["values"]["position_mm"] == pytest.approx(7, abs=0.2)
    assert metrics["hallservo_faults_total", "LIMIT_SWITCH"] == 1
    assert metrics["hallservo_faults_total", "RUNAWAY"] == 0
    assert metrics["hallservo_fault_latched", "LIMIT_SWITCH"] == 1
    assert metrics["hallservo_sensor_healthy", "9"] == 1
    assert 1e-6 < metrics["hallservo_following_error_peak_meters",] < 1e-3
    assert metrics["hallservo_lateness_seconds_count",] > 50
    alerts = yaml.safe_load((DATA_DIRECTORY / "config" / "alerts.yaml").read_text())
    expressions = " ".join(rule["expr"] for rule in alerts["groups"][0]["rules"])
    alert_metric_names = set(re.findall(r"hallservo_\w+", expressions))
    assert alert_metric_names <= {key[0] for key in metrics}
