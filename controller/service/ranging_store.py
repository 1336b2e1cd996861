"""Saves the ultrasonic array's calibration and gains, and handles its API requests."""

import math
import pickle
from pathlib import Path
from typing import Any

from controller.config.ranging_config import get_ranging_calibration_path
from controller.core import commands
from controller.core.tasks import ranging_settings
from controller.core.tasks.ranging import RangingTaskState
from controller.core.tasks.ranging_settings import NodeHealth, RangingTaskConfig
from controller.errors import HallservoError
from controller.realtime import messages
from controller.service.api_types import RequestHandler, ResponseCallback
from controller.service.log import Logger
from controller.service.loop_connection import LoopConnection, format_rejection
from controller.storage.ranging_file import (
    StoredRangingCalibration,
    read_ranging_calibration,
    write_ranging_calibration,
)
from controller.storage.state_files import RigType
from models.ranging.adaptive_gains import AdaptiveGains
from models.ranging.calibrator import get_gauge_error
from models.ranging.methods import get_gains

# To limit SD card wear, gains are saved hourly and at exit, and only after a large change.
_SAVE_INTERVAL_NS = 3600 * 10**9
_MIN_LOG_GAIN_CHANGE = math.log(1.5)
_MAX_CALIBRATION_FRAMES = 0xFFFF


def _has_gain_changed(gains: AdaptiveGains | None, saved_gains: AdaptiveGains | None) -> bool:
    if gains is None or saved_gains is None:
        return gains is not None
    ratios = (gains.field_gain / saved_gains.field_gain, gains.bias_gain / saved_gains.bias_gain)
    return max(abs(math.log(ratio)) for ratio in ratios) > _MIN_LOG_GAIN_CHANGE


def _build_node_report(state: RangingTaskState, node: int, column_count: int) -> dict[str, Any]:
    trigger_ns = state.trigger_ns[node]
    return {
        "row": node // column_count,
        "col": node % column_count,
        "distance_mm": state.get_valid_distance_mm(node),
        "health": NodeHealth(state.health[node]).name.lower(),
        "age_s": trigger_ns and (state.now_ns - trigger_ns) / 1e9,
    }


class RangingCalibrationStore:
    def __init__(
        self,
        connection: LoopConnection,
        ranging_config: RangingTaskConfig,
        state_directory: Path | None,
        rig: RigType,
        log: Logger,
    ) -> None:
        self._connection, self._settings, self._log = connection, ranging_config.settings, log
        self._path = get_ranging_calibration_path(ranging_config.settings, state_directory, rig)
        self._rig = rig
        self._saved_gains = ranging_config.tuning
        self._last_save_ns = connection.clock.get_time_ns()
        self._save_error_message = ""
        """The error of the latest attempt to save, or "" if it succeeded."""
        self._latest_state: RangingTaskState | None = None
        self.handlers: dict[str, RequestHandler] = {
            "ranging": self._handle_status_request,
            "learn_ranging": self._handle_learn_request,
        }
        if ranging_config.error_message:
            log.warning(ranging_config.error_message)
        if ranging_config.settings.enabled:
            connection.add_subscriber(messages.SnapshotMessage, self._handle_snapshot)

    def close(self) -> None:
        if self._latest_state:
            self._save_if_changed(self._latest_state)

    def _handle_snapshot(self, message: messages.SnapshotMessage) -> None:
        # Unpickling is safe: the payload comes from the loop's process, never from a file.
        state: RangingTaskState = pickle.loads(message.payload)["ranging"]
        previous, self._latest_state = self._latest_state, state
        if state.calibration_count != (previous.calibration_count if previous else 0):
            if state.calibration_error:
                self._log.warning(f"Ultrasonic calibration failed: {state.calibration_error}.")
            else:
                self._save_calibration(state)
        elif self._connection.clock.get_time_ns() - self._last_save_ns > _SAVE_INTERVAL_NS:
            self._save_if_changed(state)
        if state.exception_message and not (previous and previous.exception_message):
            self._log.error(
                "The ultrasonic task failed, and will restart.", error=state.exception_message
            )
        for node, health in enumerate(state.health):
            if health > NodeHealth.UNLEARNED and previous and health != previous.health[node]:
                row, column = divmod(node, self._settings.wiring.columns)
                health_name = NodeHealth(health).name
                self._log.warning(
                    "ultrasonic sensor fault", row=row, col=column, health=health_name
                )

    def _save_if_changed(self, state: RangingTaskState) -> None:
        self._last_save_ns = self._connection.clock.get_time_ns()
        if self._save_error_message:
            self._save_calibration(state)
        elif state.calibrated:
            gains = get_gains(state.corrector_state)
            if _has_gain_changed(gains, self._saved_gains):
                self._save_gains(state)

    def _save_gains(self, state: RangingTaskState) -> None:
        """Save only if the file holds the calibration in use: a user may have replaced it."""
        try:
            stored = read_ranging_calibration(self._path).calibration if self._path else None
        except HallservoError:
            return
        if stored and stored.is_equivalent(state.corrector_state.validator.calibration):
            self._save_calibration(state)

    def _save_calibration(self, state: RangingTaskState) -> None:
        self._saved_gains = get_gains(state.corrector_state)
        self._last_save_ns = self._connection.clock.get_time_ns()
        try:
            if self._path:
                calibration = state.corrector_state.validator.calibration
                stored = StoredRangingCalibration(calibration, self._saved_gains)
                write_ranging_calibration(self._path, stored, self._rig)
            self._save_error_message = ""
        except HallservoError as error:
            self._save_error_message = str(error)
            self._log.error("ultrasonic calibration not saved", reason=self._save_error_message)

    def _require_state(self) -> RangingTaskState:
        if self._latest_state is None:
            raise HallservoError(
                "This axis has no ultrasonic array. Set ranging.enabled, and restart it."
            )
        return self._latest_state

    def _handle_status_request(self, _: dict[str, Any], send_response: ResponseCallback) -> None:
        state, wiring = self._require_state(), self._settings.wiring
        nodes = [_build_node_report(state, node, wiring.columns) for node in wiring.nodes]
        remaining_frame_count = None
        if state.calibrator_state:
            remaining_frame_count = max(state.remaining_reading_count, 0) / len(nodes)
        send_response(
            {
                "mode": state.mode.name.lower(),
                "frames_to_learn": remaining_frame_count,
                "lessons": state.calibration_count,
                "problem": state.calibration_error or self._save_error_message or None,
                "file": str(self._path),
                "nodes": nodes,
            }
        )

    def _handle_learn_request(
        self, request: dict[str, Any], send_response: ResponseCallback
    ) -> None:
        self._require_state()
        frame_count, gauge_mm = int(request["frames"]), request.get("gauge_mm")
        if error_message := get_gauge_error(gauge_mm, self._settings.floor_mm):
            raise HallservoError(f"--gauge-mm: {error_message}.")
        min_frame_count = ranging_settings.MIN_LEARN_FRAMES
        if not min_frame_count <= frame_count <= _MAX_CALIBRATION_FRAMES:
            raise HallservoError(
                f"The frame count is {frame_count}. "
                f"Use {min_frame_count} to {_MAX_CALIBRATION_FRAMES} frames."
            )
        writes = (
            (ranging_settings.GAUGE_UM, round(1e3 * (gauge_mm or 0))),
            (ranging_settings.LEARN_FRAMES, frame_count),
        )

        def handle_reply(error_message: str | None) -> None:
            send_response({"error": format_rejection(error_message)} if error_message else {})

        self._connection.send_command(commands.WriteObjects(writes), handle_reply)
