"""Records loop signals by timestamp, not tick index, because records may be dropped or late."""

from array import array
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.service.session import AxisSession
from controller.service.tick_arrays import TickArrays
from models.arrays import FloatArray
from models.position.training.sweep_reduction import ScanSeries


class CalibrationTrace:
    """A TickRecord subscriber. Each getter returns times first, in s since construction."""

    def __init__(self, session: AxisSession) -> None:
        self.period_s = 1 / session.settings.loop.rate_hz
        self._sensor_count = session.settings.hall.sensor_count
        self._start_ns = session.connection.latest_record.inputs.time_ns
        self._encoder_ns = session.connection.latest_record.inputs.drive.encoder_ns
        self._ticks = TickArrays(
            "outputs.drive.force_n", "outputs.signals.position_mm", start_ns=self._start_ns
        )
        # A tick has any number of scans and at most one new encoder sample, each with its own time.
        self._encoder, self._scans = array("d"), array("d")
        self._error_message = "no record arrived"

    def __call__(self, tick: TickRecord) -> None:
        inputs, drive = tick.inputs, tick.inputs.drive
        self._ticks.append_tick(tick)
        if drive.encoder_mm is not None and drive.encoder_ns > self._encoder_ns:
            self._encoder_ns = drive.encoder_ns
            self._encoder.extend((self._convert_to_seconds(drive.encoder_ns), drive.encoder_mm))
        for scan in inputs.scans:
            if scan.fields_mt:
                times_s = (self._convert_to_seconds(scan.time_ns), scan.interval_ns * 1e-9)
                self._scans.extend((*times_s, *scan.fields_mt))
            else:
                self._error_message = scan.error_message

    def _convert_to_seconds(self, time_ns: int) -> float:
        return (time_ns - self._start_ns) * 1e-9

    def get_forces(self) -> tuple[FloatArray, FloatArray]:
        return self._ticks.time_s, self._ticks.columns[0]

    def get_estimated_positions(self) -> tuple[FloatArray, FloatArray]:
        return self._ticks.time_s, self._ticks.columns[1]

    def get_encoder_positions(self) -> tuple[FloatArray, FloatArray]:
        rows = np.reshape(self._encoder, (-1, 2))
        return rows[:, 0], rows[:, 1]

    def get_scans(self) -> tuple[FloatArray, FloatArray, FloatArray]:
        """Return each scan's mid-time, its interval between channels, and its fields in mT."""
        rows = np.reshape(self._scans, (-1, 2 + self._sensor_count))
        if len(rows) <= len(self._ticks.time_s) / 2:
            raise HallservoError(
                f"The Hall ADCs cannot be read ({self._error_message}). Check their power and SPI "
                "wiring with `hallservo doctor`."
            )
        return rows[:, 0], rows[:, 1], rows[:, 2:]

    def build_scan_series(self, offset_mm: float, delay_s: float) -> ScanSeries:
        """Pair each scan with the encoder's position plus `offset_mm`, and the delayed force."""
        samples = self.get_scans(), self.get_encoder_positions(), self.get_forces()
        return ScanSeries.from_samples(*samples, self.period_s, offset_mm, delay_s)


@contextmanager
def record_trace(session: AxisSession) -> Iterator[CalibrationTrace]:
    trace = CalibrationTrace(session)
    unsubscribe = session.connection.add_subscriber(TickRecord, trace)
    try:
        yield trace
    finally:
        unsubscribe()
