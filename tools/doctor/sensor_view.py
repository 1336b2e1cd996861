"""Presents the readings of a HallSensorMonitor as JSON fields or as a table."""

import math
from typing import Any

from rich import box
from rich.bar import Bar
from rich.table import Table
from rich.text import Text

from controller.commissioning.diagnostics.sensor_monitor import HallSensorMonitor
from drivers.adc.settings import HallSettings
from models.position.training.assessment import format_sensor_names
from tools.doctor.sensor_checks import list_channel_names

# The table then fits in 80 columns.
_BAR_WIDTH = 26


class LiveSensorView:
    def __init__(self, monitor: HallSensorMonitor, hall: HallSettings) -> None:
        self._monitor = monitor
        self._channel_names = list_channel_names(hall)

    def get_failure_message(self) -> str:
        """Return why the sensors fail the check, or an empty string if they pass."""
        if self._monitor.error_message:
            return f"No reading: {self._monitor.error_message}. Run `hallservo doctor`."
        responses = self._monitor.statistics.classify_responses()
        stuck_numbers = [index + 1 for index, response in enumerate(responses) if response is False]
        if not stuck_numbers:
            return ""
        return (
            f"No response to the magnet from {format_sensor_names(stuck_numbers)}. Move the stage "
            "from end to end. If that does not help, check the wiring."
        )

    def get_results(self) -> dict[str, Any]:
        monitor = self._monitor
        statistics, measurement = monitor.statistics, monitor.measurement
        responses = statistics.classify_responses()
        sensors = [
            {
                "sensor": index + 1,
                "channel": channel,
                "field_mt": statistics.fields_mt[index],
                "lowest_mt": statistics.min_mt[index],
                "highest_mt": statistics.max_mt[index],
                "noise_mt": statistics.noise_rms_mt[index],
                "follows": responses[index],
            }
            for index, channel in enumerate(self._channel_names)
        ]
        model_error = measurement.error_message if measurement else "there is no model yet"
        return {
            "ok": not self.get_failure_message(),
            "sensors": sensors,
            "position_mm": measurement.position_mm if measurement and measurement.valid else None,
            "problem": monitor.error_message or model_error,
            "rejected_scans": monitor.rejected_scan_count,
        }

    def build_table(self) -> Table:
        results, statistics = self.get_results(), self._monitor.statistics
        position_mm, range_mt = results["position_mm"], statistics.range_mt
        caption = f"No position: {results['problem']}."
        if position_mm is not None:
            caption = f"At {position_mm:.3f} mm."
        if rejected_count := results["rejected_scans"]:
            caption += f" {rejected_count} scans were rejected."
        table = Table(box=box.SIMPLE_HEAD, caption=Text(caption), padding=(0, 1, 0, 0))
        for name in ("Sensor", "mT", f"±{range_mt:.0f} mT", "Min", "Max", "Noise", ""):
            table.add_column(name, justify="right")
        for sensor, is_saturated in zip(results["sensors"], statistics.saturated, strict=True):
            field_mt = sensor["field_mt"]
            bar_limits = sorted((range_mt, range_mt + (0 if math.isnan(field_mt) else field_mt)))
            table.add_row(
                str(sensor["sensor"]),
                f"{field_mt:+.2f}",
                Bar(2 * range_mt, *bar_limits, width=_BAR_WIDTH, color="cyan"),
                f"{sensor['lowest_mt']:+.1f}",
                f"{sensor['highest_mt']:+.1f}",
                f"{sensor['noise_mt']:.3f}",
                _format_sensor_status(sensor["follows"], is_saturated),
            )
        return table


def _format_sensor_status(is_responsive: bool | None, is_saturated: bool) -> Text:
    if is_responsive is False:
        return Text("stuck", "red")
    return Text("saturated" if is_saturated else "", "yellow")
