"""The files of a calibration, written in an order that is safe to interrupt."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from controller.config.loader import LoadedConfig, write_sidecar_config
from controller.config.sidecar_files import (
    is_marked_simulated,
    is_written_by,
    read_sidecar_sections,
)
from controller.errors import USER_ERRORS, HallservoError
from controller.storage.files import check_no_overwrite, check_writable, write_atomic
from controller.storage.position_model_file import read_position_model
from models.position.model import PositionModel

_ARTIFACT_NAMES = ("sweep.csv", "validation.csv", "report.html")


class CalibrationFiles:
    """The sweeps and the report are named `*.attempt.*` until the new model is installed."""

    def __init__(self, config: LoadedConfig) -> None:
        self._config = config
        self.model_path, self.calibration_path = config.model_path, config.calibration_path
        self._attempt_paths = [
            self.model_path.with_suffix(f".attempt.{name}") for name in _ARTIFACT_NAMES
        ]
        self.sweep_path, self.validation_path, self.report_path = self._attempt_paths
        self._final_paths = [self.model_path.with_suffix(f".{name}") for name in _ARTIFACT_NAMES]
        self.backup_directory = self.model_path.with_suffix(".previous")
        check_no_overwrite(
            [self.model_path, self.calibration_path], [config.path, config.gains_path]
        )
        for path in (self.model_path, self.calibration_path):
            check_writable(path)
        if not config.settings.simulated and is_marked_simulated(self.sweep_path):
            raise HallservoError(
                f"{self.sweep_path} holds the points of an unfinished simulated calibration. "
                "Delete it, and calibrate again."
            )

    def install_model(
        self, model: PositionModel, calibration: dict[str, Any], same_zero: bool
    ) -> None:
        """Back up the old files, then write `calibration` and, last, `model`.

        `calibration` holds the polarities in the new model's frame. With `same_zero`, it is valid
        for the old model too. Otherwise the old model is deleted first, so that an interruption
        leaves an axis that fails to start.
        """
        installed_paths = [self.calibration_path, self.model_path, *self._final_paths]
        gains_path, gains_update = self._config.gains_path, self._plan_gains_update()
        if gains_update:
            installed_paths.append(gains_path)
        old_contents = {path: path.read_bytes() for path in installed_paths if path.exists()}
        if self.model_path in old_contents:
            for path in installed_paths:
                if path in old_contents:
                    write_atomic(self.backup_directory / path.name, old_contents[path])
                else:
                    (self.backup_directory / path.name).unlink(missing_ok=True)
        try:
            if not same_zero:
                self._remove_model()
            simulated = self._config.settings.simulated
            write_sidecar_config(self.calibration_path, "calibrate", calibration, simulated)
            if gains_update:
                write_sidecar_config(gains_path, "tune", *gains_update)
            write_atomic(self.model_path, model.content)
        except BaseException:
            self._restore_files(old_contents)
            raise
        for attempt_path, final_path in zip(self._attempt_paths, self._final_paths, strict=True):
            attempt_path.replace(final_path)
        self.sweep_path, self.validation_path, self.report_path = self._final_paths

    def _plan_gains_update(self) -> tuple[dict[str, Any], bool] | None:
        """Return the sections and the simulated mark of the gains file, if either must change.

        Release 0.1.0 wrote drive.reversed to that file too, and did not mark simulated gains.
        """
        config, path = self._config, self._config.gains_path
        if config.simulates_hardware:
            return None
        sections = read_sidecar_sections(path)
        has_direction = (sections.get("drive") or {}).pop("reversed", None) is not None
        simulated = was_marked = is_marked_simulated(path)
        if not (was_marked or config.settings.simulated) and is_written_by(path, "tune"):
            # With a simulated model, `tune` can only have run on the simulator.
            with suppress(*USER_ERRORS):
                simulated = read_position_model(self.model_path).simulated
        sections = {name: section for name, section in sections.items() if section}
        return (sections, simulated) if has_direction or simulated != was_marked else None

    def _remove_model(self) -> None:
        if self.model_path.exists():
            self.model_path.resolve().unlink()
            os.sync()

    def _restore_files(self, old_contents: dict[Path, bytes]) -> None:
        def is_modified(path: Path) -> bool:
            return old_contents.get(path) != (path.read_bytes() if path.exists() else None)

        if is_modified(self.model_path):
            self._remove_model()
        gains_paths = old_contents.keys() & {self._config.gains_path}
        for path in filter(is_modified, (*gains_paths, self.calibration_path, self.model_path)):
            if path in old_contents:
                write_atomic(path, old_contents[path])
            else:
                path.unlink()
