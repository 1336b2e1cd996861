"""Counts missed ticks with and without the recorder and the scope's clients."""

import select
import tempfile
import time
from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import IO, Any, NoReturn
from urllib.parse import urlsplit

from controller.config.dotted_keys import apply_overrides
from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.recording.header import REASON_REQUEST
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.api_server import ApiServer
from controller.service.axis_client import AxisClient
from controller.service.recorder import FlightRecorder
from controller.service.request_handlers import AxisRequestHandlers
from controller.service.session import AxisSession, open_session
from controller.service.timing_statistics import TimingStatistics
from models.position.model import load_bundled_model
from tools.benchmarks.recorder.workload import AXIS_NAME, START_MM, run_sine, spawn_module

_WARM_UP_S = 2.0
_COUNT_KEYS = ("ticks", "missed_ticks", "dropped_records", "views")


def _read_first_line(session: AxisSession, output: IO[str] | None) -> str:
    """Wait for the scope to print its URL, while processing the session's events."""
    assert output
    session.wait_until(lambda: select.select([output], [], [], 0)[0], 60)
    if not (line := output.readline()):
        raise HallservoError(
            "The scope exited at start-up. Run `hallservo scope` to see its error."
        )
    return line


def _run_trial(settings: Settings, duration_s: float, with_recorder: bool) -> dict[str, float]:
    """`with_recorder` adds the recorder, the scope's clients, and a save in the second half."""
    with ExitStack() as exit_stack:
        directory = Path(exit_stack.enter_context(tempfile.TemporaryDirectory()))
        recorders: list[FlightRecorder] = []

        def prepare_session(session: AxisSession) -> None:
            recorders.append(FlightRecorder(session, AXIS_NAME))
            requests = AxisRequestHandlers(session, AXIS_NAME, _reject_reload, TimingStatistics())
            api_server = ApiServer(session, directory / "hallservo" / AXIS_NAME)
            api_server.handlers |= requests.handlers | recorders[0].handlers

        session = exit_stack.enter_context(
            open_session(
                settings,
                load_bundled_model(),
                realtime=True,
                state_directory=directory,
                prepare=prepare_session if with_recorder else None,
            )
        )
        AxisClient(session).move_to(START_MM)
        clients = None
        if with_recorder:
            command = ("tools", "scope", "--axis", AXIS_NAME, "--port", 0)
            scope = exit_stack.enter_context(spawn_module(*command, XDG_RUNTIME_DIR=str(directory)))
            port = urlsplit(_read_first_line(session, scope.stdout).strip()).port
            clients = exit_stack.enter_context(
                spawn_module("tools.benchmarks.recorder.scope_clients", port)
            )
        run_sine(session, _WARM_UP_S)

        timing, connection = TimingStatistics(), session.connection
        started_s = time.process_time()
        initial_dropped_count = connection.dropped_record_count
        unsubscribe = connection.add_subscriber(TickRecord, timing)
        run_sine(session, duration_s / 2)
        writer = None
        if with_recorder:
            writer = recorders[0].save_recording(REASON_REQUEST, duration_s / 4)
        run_sine(session, duration_s / 2)
        unsubscribe()
        metrics = timing.compute_summary(settings.loop.rate_hz)
        metrics["service_cpu_s"] = time.process_time() - started_s
        metrics["dropped_records"] = connection.dropped_record_count - initial_dropped_count
        if writer and clients:
            session.wait_until(lambda: writer.done, 60)
            clients.terminate()
            metrics["views"] = clients.communicate()[0].split().count("200")
            if writer.error_message:
                raise HallservoError(writer.error_message)
            if not metrics["views"]:
                raise HallservoError(
                    "No /view request to the scope succeeded. "
                    "Run `hallservo scope` to see its error."
                )
        return metrics


def _reject_reload() -> NoReturn:
    raise HallservoError("A benchmark's axis has no configuration to reload.")


def _aggregate_trials(trials: list[dict[str, float]], rate_hz: float) -> dict[str, Any]:
    def compute_total(key: str) -> float:
        return sum(metrics.get(key, 0) for metrics in trials)

    return {
        **{key: compute_total(key) for key in _COUNT_KEYS},
        "missed_by_turn": [metrics["missed_ticks"] for metrics in trials],
        "late_p99_us": max(metrics["late_p99_us"] for metrics in trials),
        "host_cpu_share": compute_total("service_cpu_s") * rate_hz / compute_total("ticks"),
    }


def measure_missed_ticks(
    trial_count: int, duration_s: float, realtime: bool, report_progress: Callable[[float], None]
) -> dict[str, dict[str, float]]:
    overrides = {} if realtime else {"loop.priority": None}
    settings = apply_overrides(load_reference_settings(), overrides)
    trials_by_case: dict[str, list[dict[str, float]]] = {"without": [], "with": []}
    for trial_index in range(2 * trial_count):
        # The order A B B A cancels slow drift of the machine's speed, such as warm-up.
        name = "with" if trial_index % 4 in (1, 2) else "without"
        trials_by_case[name].append(_run_trial(settings, duration_s, with_recorder=name == "with"))
        report_progress((trial_index + 1) / (2 * trial_count))
    rate_hz = settings.loop.rate_hz
    return {name: _aggregate_trials(trials, rate_hz) for name, trials in trials_by_case.items()}
