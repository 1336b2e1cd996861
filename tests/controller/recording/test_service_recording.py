"""The recorder in the real service, with its two processes."""

import os
import signal

import pytest

from tests.scenarios.test_service import service  # noqa: F401

pytestmark = pytest.mark.slow


def list_service_recordings(service_process):
    return sorted(service_process.config_path.parent.rglob("recordings/*.mcap"))


def test_request_saves_a_replayable_file_and_clean_shutdown_saves_none(cli, service):  # noqa: F811
    assert "contains no saved recording" in cli("explain").stderr
    assert cli("move", 8).exit_code == 0
    assert cli("record", "-o", "copy.mcap").stdout == "copy.mcap\n"
    assert cli("replay", "copy.mcap", "--json").json["mismatches"] == 0
    assert "Command: move to 8 mm" in cli("explain").stdout
    service.process.terminate()
    service.process.communicate(timeout=60)
    assert [path.stem.split("-")[2] for path in list_service_recordings(service)] == ["request"]


def test_recording_is_saved_when_the_loop_process_is_killed(cli, service):  # noqa: F811
    os.kill(service.loop_pid, signal.SIGKILL)
    service.process.communicate(timeout=60)
    (path,) = list_service_recordings(service)
    assert cli("explain", path, "--json").json["fault"] == "LOOP_DIED"
