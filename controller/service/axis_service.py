"""Runs an axis in real time with its API socket, until a signal or a fatal error stops it."""

import hashlib
import math
import signal
import sys
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import Any

from controller.client.socket_paths import get_runtime_directory
from controller.config.loader import LoadedConfig
from controller.config.position_model import check_position_model, load_configured_position_model
from controller.config.rig_state import open_state_directory
from controller.config.settings import Settings
from controller.core.commands import ShutdownAxis
from controller.errors import USER_ERRORS, HallservoError
from controller.realtime.messages import TickRecord
from controller.realtime.stop_signals import handle_signals
from controller.service.api_server import ApiServer
from controller.service.instance_lock import acquire_instance_lock
from controller.service.log import create_service_logger
from controller.service.loop_connection import LoopStoppedError
from controller.service.recorder import FlightRecorder
from controller.service.request_handlers import AxisRequestHandlers
from controller.service.session import AxisSession, open_session
from controller.service.slcan_gateway import SlcanGateway, bind_gateway_socket
from controller.service.startup import find_missing_devices
from controller.service.systemd import SystemdWatchdog, notify_systemd
from controller.service.timing_statistics import TimingStatistics
from drivers.canopen_stack.objects import format_key
from models.position.model import PositionModel

_DEVICE_TIMEOUT_S = 3.0
_HANDLED_SIGNALS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP)


def _load_model_and_await_devices(settings: Settings) -> PositionModel:
    """Load the model, and wait for devices that the kernel may still be enumerating at boot.

    An error about the model also lists the missing devices.
    """
    try:
        model = load_configured_position_model(settings)
        check_position_model(model, settings)
    except USER_ERRORS as error:
        error_message = str(error)
        if missing := ", ".join(find_missing_devices(settings)):
            error_message += f"\nAlso missing: {missing}. Run `hallservo doctor`, or use --sim."
        raise HallservoError(error_message) from None
    timeout_s = min(settings.drive.connect_timeout_s or math.inf, _DEVICE_TIMEOUT_S)
    deadline_s = time.monotonic() + timeout_s
    while find_missing_devices(settings) and time.monotonic() < deadline_s:
        time.sleep(0.1)
    return model


class AxisService:
    def __init__(
        self,
        axis_name: str,
        config_loader: Callable[[], LoadedConfig],
        recording_path: Path | None = None,
    ) -> None:
        """If `recording_path` is given, the entire run is recorded to it."""
        self._recording_path = recording_path
        self._axis_name = axis_name
        self._load_config = config_loader
        self._log = create_service_logger(axis_name)
        self._timing = TimingStatistics()
        self._pending_signals: set[int] = set()
        self._on_terminal = sys.stderr.isatty()

    def run_until_stopped(
        self, listen_port: int | None = None, duration_s: float | None = None
    ) -> dict[str, float]:
        """Return the loop's timing statistics."""
        settings = self._load_config().settings
        if listen_port is not None and not (settings.simulated and settings.master.interface):
            raise HallservoError(
                "--listen serves the simulated master's bus. Use --sim, and set master.interface."
            )
        model = _load_model_and_await_devices(settings)
        with handle_signals(_HANDLED_SIGNALS, self._pending_signals.add):
            self._run_session(settings, model, listen_port, duration_s)
            summary = self._timing.compute_summary(settings.loop.rate_hz)
            self._log.info("stopped", **summary)
        return summary

    def _run_session(
        self,
        settings: Settings,
        model: PositionModel,
        listen_port: int | None,
        duration_s: float | None,
    ) -> None:
        state_directory = open_state_directory(self._load_config(), self._axis_name)
        with ExitStack() as exit_stack, suppress(LoopStoppedError):
            runtime_directory = get_runtime_directory(self._axis_name)
            directory_hash = hashlib.sha256(bytes(runtime_directory)).hexdigest()
            acquire_instance_lock(f"axis/{directory_hash}", f"as `{self._axis_name}`", exit_stack)
            gateway_socket = None
            if listen_port is not None:
                gateway_socket = exit_stack.enter_context(bind_gateway_socket(listen_port))
            session_context = open_session(
                settings,
                model,
                realtime=True,
                state_directory=state_directory,
                runtime_directory=runtime_directory,
                log=self._log,
                prepare=self._prepare_session,
            )
            session = exit_stack.enter_context(session_context)
            gateway_log_fields = {}
            if gateway_socket:
                # Listen only once the axis is ready, so that a client's first request succeeds.
                SlcanGateway(session, gateway_socket)
                _, port = gateway_socket.getsockname()
                gateway_log_fields["listening"] = f"socket://127.0.0.1:{port}"
            if session.axis_config.stored_values:
                stored_keys = " ".join(map(format_key, session.axis_config.stored_values))
                self._log.info("stored objects override the configuration", objects=stored_keys)
            self._log.info(
                "ready", rig=settings.rig, rate_hz=settings.loop.rate_hz, **gateway_log_fields
            )
            notify_systemd("READY=1")
            session.connection.periodic_callbacks.append(SystemdWatchdog(session.connection))
            session.run_for(math.inf if duration_s is None else duration_s)

    def _prepare_session(self, session: AxisSession) -> None:
        recorder = FlightRecorder(session, self._axis_name, self._recording_path)
        request_handlers = AxisRequestHandlers(
            session, self._axis_name, self._load_config, self._timing
        )
        api_server = ApiServer(session, get_runtime_directory(self._axis_name))
        api_server.handlers |= request_handlers.handlers | session.ranging_store.handlers
        api_server.handlers |= recorder.handlers
        session.connection.add_subscriber(TickRecord, self._timing)
        session.connection.periodic_callbacks.append(
            lambda: self._process_pending_signals(session, request_handlers)
        )

    def _process_pending_signals(
        self, session: AxisSession, request_handlers: AxisRequestHandlers
    ) -> None:
        def log_reload_error(response: dict[str, Any]) -> bool:
            if "error" in response:
                self._log.error("reload failed; settings are unchanged", reason=response["error"])
            return True

        while self._pending_signals:
            # On a terminal, SIGHUP means a hang-up that leaves the stage unattended, not a reload.
            if self._pending_signals.pop() != signal.SIGHUP or self._on_terminal:
                notify_systemd("STOPPING=1")
                session.connection.send_command(ShutdownAxis())
                continue
            try:
                request_handlers.reload_config(log_reload_error)
            except USER_ERRORS as error:
                log_reload_error({"error": str(error)})
