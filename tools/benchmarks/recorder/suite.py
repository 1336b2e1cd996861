"""Runs both parts of `bench recorder`."""

from collections.abc import Callable
from typing import Any

from controller.scenarios.auxiliary_tasks import merge_task_overrides, prepare_auxiliary_tasks
from tools.benchmarks.recorder.loop_cost import measure_missed_ticks
from tools.benchmarks.recorder.replay_cost import measure_replay

_SHORT_RECORDING_S = 5
_LONG_RECORDING_S = 40


def run_benchmark(
    trial_count: int, duration_s: float, realtime: bool, report_progress: Callable[[float], None]
) -> dict[str, Any]:
    loop = measure_missed_ticks(
        trial_count, duration_s, realtime, lambda fraction: report_progress(0.7 * fraction)
    )
    replay = {
        "short": measure_replay({}, _SHORT_RECORDING_S),
        "long": measure_replay({}, _LONG_RECORDING_S),
    }
    report_progress(0.9)
    with prepare_auxiliary_tasks() as tasks:
        replay["both tasks"] = measure_replay(merge_task_overrides(tasks), _SHORT_RECORDING_S)
    return {"loop": loop, "replay": replay, "simulated": True}
