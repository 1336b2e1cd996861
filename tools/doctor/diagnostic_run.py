"""Runs the checks of `doctor` in dependency order, and collects their results."""

from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

from controller.config.loader import load_complete_config, load_config
from controller.config.settings import Settings
from controller.errors import USER_ERRORS
from controller.simulation.simulation import Simulation
from controller.storage.paths import SIMULATOR_CONFIG_PATH
from tools.doctor import interface_checks, system_checks
from tools.doctor.board import Board
from tools.doctor.check_result import CheckResult, filter_failures


class DiagnosticRun:
    def __init__(
        self,
        board: Board,
        duration_s: float,
        on_result: Callable[[CheckResult], None] = lambda _: None,
        simulation: Simulation | None = None,
    ) -> None:
        """`on_result` is called with each result. `simulation`, if given, replaces the devices."""
        self.results: list[CheckResult] = []
        self.timing: dict[str, Any] | None = None
        self._board = board
        self._duration_s = duration_s
        self._on_result = on_result
        self._simulation = simulation

    def run_checks(self, path: Path | None, simulate: bool = False) -> None:
        """Check the rig that `path` configures, or only the board if `path` is None."""
        board, settings = self._board, self._load_settings(path, simulate)
        self._add_results(system_checks.check_system(board, (settings or Settings()).loop))
        runtime_result = system_checks.check_onnxruntime()
        self._add_results([runtime_result])
        if path is None or (settings and not settings.simulated):
            self._add_results(interface_checks.check_spi(board, settings))
            self._add_results([interface_checks.check_gpio(board, settings)])
            self._add_results(interface_checks.check_can_links(board, settings))
        if runtime_result.status == "ok" and (settings or path is None):
            self._check_rig(settings)
        if self.timing is None:
            self._add_results([CheckResult("timing", "skip", "Fix the failed checks first.")])
        # Checked last, because running the loop heats the board and loads its supply.
        self._add_results(system_checks.check_throttling(board))

    def _add_results(self, results: Iterable[CheckResult]) -> None:
        for result in results:
            self.results.append(result)
            self._on_result(result)

    def _get_failed_checks(self) -> set[str]:
        return {result.check for result in filter_failures(self.results)}

    def _load_settings(self, path: Path | None, simulate: bool) -> Settings | None:
        if path is None:
            return None
        try:
            settings = load_config(path, simulate).settings
        except USER_ERRORS as error:
            self._add_results([CheckResult("configuration", "fail", str(error))])
            return None
        rig_suffix = ", on the simulated rig" if settings.simulated else ""
        result = CheckResult("configuration", "ok", f"{path} is valid{rig_suffix}.")
        try:
            load_complete_config(path, simulate)
        except USER_ERRORS as error:
            # Not a failure: `doctor` precedes `calibrate` and `tune`, which write these files.
            result = CheckResult("configuration", "warn", f"The axis cannot run yet: {error}")
        self._add_results([result])
        return settings

    def _check_rig(self, settings: Settings | None) -> None:
        # Deferred: it imports onnxruntime, which may crash unless check_onnxruntime() has passed.
        from tools.doctor.rig_checks import RigChecks

        rig_checks = RigChecks(
            settings or load_config(SIMULATOR_CONFIG_PATH).settings, self._board, self._simulation
        )
        if settings:
            try:
                self._add_results(rig_checks.check_devices(self._get_failed_checks()))
            except USER_ERRORS as error:
                self._add_results([CheckResult("rig", "fail", str(error))])
        # The loop is timed without a master, so a failure of the master's own link is tolerated.
        blocking_checks = self._get_failed_checks()
        if settings and settings.master.interface and not settings.shared_bus:
            blocking_checks.discard(settings.master.interface)
        if not settings or not blocking_checks:
            self._add_results(rig_checks.check_loop(self._duration_s))
            self.timing = rig_checks.timing
