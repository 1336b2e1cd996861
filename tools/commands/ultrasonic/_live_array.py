"""Queries and calibrates the ultrasonic array of a running axis."""

import time
from contextlib import closing
from typing import Any

from controller.errors import HallservoError
from tools.commands.ultrasonic._learn_verdict import summarize_nodes
from tools.output import print_note, track_progress
from tools.running_axes import connect_running_axis

_POLL_INTERVAL_S = 0.5


def get_array_status(axis_name: str | None) -> dict[str, Any]:
    with closing(connect_running_axis(axis_name)) as client:
        return client.send_request("ranging")


def calibrate_live_array(
    axis_name: str | None, frame_count: int, gauge_mm: float | None
) -> dict[str, Any]:
    with (
        closing(connect_running_axis(axis_name)) as client,
        track_progress("Learning") as report_progress,
    ):
        calibration_count = client.send_request("ranging")["lessons"]
        client.send_request("learn_ranging", frames=frame_count, gauge_mm=gauge_mm)
        surfaces = "the floor and the gauge alternately" if gauge_mm else "the empty floor"
        print_note(f"Let every sensor measure {surfaces} for {frame_count} frames.")
        while (status := client.send_request("ranging"))["lessons"] == calibration_count:
            if status["mode"] == "failed":
                raise HallservoError("The ultrasonic array is not running. Check the axis's log.")
            if status["frames_to_learn"] is not None:
                report_progress(1 - status["frames_to_learn"] / frame_count)
            time.sleep(_POLL_INTERVAL_S)
    if status["problem"]:
        raise HallservoError(f"Learning failed: {status['problem'].rstrip('.')}.")
    nodes = status["nodes"]
    unlearned = [(node["row"], node["col"]) for node in nodes if node["health"] != "ok"]
    return {**summarize_nodes(len(nodes), unlearned), "file": status["file"]}
