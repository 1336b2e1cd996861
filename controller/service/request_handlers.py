"""Handles the `status`, `move`, `stop`, `reset`, `set` and `reload` requests."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

from controller.config.collision_config import load_collision_config
from controller.config.dotted_keys import flatten_settings
from controller.config.loader import LoadedConfig
from controller.config.position_model import check_position_model, load_configured_position_model
from controller.config.yaml_parser import parse_scalar
from controller.core import commands
from controller.core.cia402.objects import GAIN_NAMES
from controller.errors import HallservoError
from controller.service.api_types import RequestHandler, ResponseCallback
from controller.service.axis_client import build_move_command
from controller.service.jog_handler import JogHandler
from controller.service.loop_connection import format_rejection
from controller.service.session import AxisSession
from controller.service.status import build_stale_overrides, build_status_report
from controller.service.timing_statistics import TimingStatistics

_RELOADABLE_SECTIONS = ("control.", "limits.")


class AxisRequestHandlers:
    def __init__(
        self,
        session: AxisSession,
        axis_name: str,
        config_loader: Callable[[], LoadedConfig],
        timing: TimingStatistics,
    ) -> None:
        self._session = session
        self._connection = session.connection
        self._axis_name = axis_name
        self._load_config = config_loader
        self._timing = timing
        self.handlers: dict[str, RequestHandler] = {
            "status": self._handle_status_request,
            "move": self._handle_move_request,
            "jog": JogHandler(session),
            "stop": partial(self._handle_command_request, commands.StopAxis()),
            "reset": partial(self._handle_command_request, commands.ResetFault()),
            "set": self._handle_set_request,
            "reload": lambda _, send_response: self.reload_config(send_response),
        }

    def reload_config(self, send_response: ResponseCallback) -> None:
        session = self._session
        old, new = session.settings, self._load_config().settings
        model = load_configured_position_model(new)
        check_position_model(model, new)
        old_values, new_values = flatten_settings(old), flatten_settings(new)
        changed_keys = [
            key for key in old_values | new_values if old_values.get(key) != new_values.get(key)
        ]
        if model.content != session.axis_config.position_model:
            if new.limits != old.limits:
                raise HallservoError(
                    "The model and the limits have both changed. Restart the service."
                )
            changed_keys.append("the position model")
        same_collision_settings = new.collision == old.collision
        if same_collision_settings and load_collision_config(new) != session.axis_config.collision:
            changed_keys.append("the collision model")
        applied_keys = [key for key in changed_keys if key.startswith(_RELOADABLE_SECTIONS)]
        restart_keys = [key for key in changed_keys if key not in applied_keys]
        result = {"applied": applied_keys, "need_restart": restart_keys}

        def commit_settings() -> None:
            session.drive_manager.settings = replace(old, control=new.control, limits=new.limits)
            session.log.info("reloaded", **result)

        command = commands.ConfigureAxis(new.control, new.limits)
        self._send_command(command, send_response, result, commit_settings)

    def _send_command(
        self,
        command: commands.AxisCommand,
        send_response: ResponseCallback,
        result: dict[str, Any] | None = None,
        on_success: Callable[[], None] | None = None,
    ) -> None:
        def handle_reply(error_message: str | None) -> None:
            if error_message:
                send_response({"error": format_rejection(error_message)})
                return
            if on_success:
                on_success()
            send_response(result or {})

        self._connection.send_command(command, handle_reply)

    def _handle_command_request(
        self, command: commands.AxisCommand, _: dict[str, Any], send_response: ResponseCallback
    ) -> None:
        self._send_command(command, send_response)

    def _handle_status_request(self, _: dict[str, Any], send_response: ResponseCallback) -> None:
        session, age_s = self._session, self._connection.record_age_s
        send_response(
            {
                "axis": self._axis_name,
                "simulated": session.settings.simulated,
                **build_status_report(self._connection.latest_record),
                "drive_problem": session.drive_manager.error_message,
                **self._timing.compute_summary(session.settings.loop.rate_hz),
                "dropped_records": self._connection.dropped_record_count,
                "age_s": round(age_s, 3),
                **(build_stale_overrides(age_s) if self._connection.stale else {"stale": False}),
            }
        )

    def _handle_move_request(
        self, request: dict[str, Any], send_response: ResponseCallback
    ) -> None:
        status, relative = self._connection.status, bool(request.get("relative"))
        position_mm, speed_mm_s = float(request["position_mm"]), request.get("speed_mm_s")
        min_mm, max_mm = (limit - status.zero_mm for limit in self._session.travel_mm)
        target_mm = position_mm + relative * (status.demand_mm - status.zero_mm)
        # The core would also reject this target, but only after enabling the motor.
        if not min_mm <= target_mm <= max_mm:
            raise HallservoError(
                f"{target_mm:g} mm lies past a software limit. Choose {min_mm:g} to {max_mm:g} mm. "
                "limits.min_mm and limits.max_mm set these, within the calibrated range."
            )
        command = build_move_command(target_mm, speed_mm_s)
        self._send_command(command, send_response, {"target_mm": target_mm})

    def _handle_set_request(self, request: dict[str, Any], send_response: ResponseCallback) -> None:
        key, value = request["key"], parse_scalar(request["value"])
        keys = {f"control.{name}": entry_key for entry_key, name in GAIN_NAMES.items()}
        entry_key = keys.get(key) or keys.get(f"control.{key}")
        if entry_key is None:
            if key not in flatten_settings(self._session.settings):
                raise HallservoError(f"{key} is an unknown key. Use one of: {', '.join(keys)}.")
            remedy = "reload" if key.startswith(_RELOADABLE_SECTIONS) else "restart the service"
            raise HallservoError(
                f"{key} cannot be set while running. Edit the configuration, and {remedy}."
            )
        if isinstance(value, bool) or not isinstance(value, int | float):
            raise HallservoError(
                f"{key}: {request['value']!r} is not a number. Write it as 0.5 or 1e-3."
            )
        command = commands.WriteObjects(((entry_key, float(value)),))
        self._send_command(command, send_response, {key: value})
