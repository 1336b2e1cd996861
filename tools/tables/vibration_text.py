"""Reads accelerometer samples from a table, and rejects one in which samples are missing."""

import math
from collections.abc import Iterator
from dataclasses import dataclass, replace

import numpy as np

from controller.errors import HallservoError
from models.arrays import FloatArray
from tools.output import print_note
from tools.tables.reader import Column, TableChunk, TableReader
from tools.tables.vibration_header import parse_header_rate_hz
from tools.tables.vibration_timing import GapDetector, SampleClock, estimate_clock

_DAY_S = 86_400.0
# The clock is estimated from the first rows, up to this many distinct times or this many rows.
_CLOCK_STEP_COUNT = 50
_MAX_CLOCK_ROWS = 1_000_000


@dataclass
class TextRecording:
    table: TableReader
    channel_columns: list[Column]
    time_column: Column | None
    counter_column: Column | None
    _clock: SampleClock | None = None

    def resolve_rate_hz(self, requested_hz: float | None) -> float | None:
        """Return `requested_hz`, else the rate from the time column or the header, else None.

        After this call, `iter_blocks` checks the time column for gaps.
        """
        stated_hz = requested_hz or parse_header_rate_hz(self.table, self.channel_columns[0].index)
        if self.time_column is None or (requested_hz and self._is_constant(self.time_column)):
            return stated_hz
        self._clock = self._estimate_clock(self.time_column)
        if stated_hz and self.time_column.unit is None:
            # The stated rate shows whether a time with no unit is in s, ms or µs.
            scale = 1000.0 ** -round(math.log(stated_hz * self._clock.period_s, 1000))
            self.time_column = replace(self.time_column, scale=scale)
            self._clock = self._estimate_clock(self.time_column)
        if requested_hz:
            return requested_hz
        rate_hz = 1 / self._clock.period_s
        if stated_hz and abs(stated_hz / rate_hz - 1) > 0.01 + stated_hz * 1e-6:
            print_note(
                f"{self.table.path}: the header gives these channels {stated_hz:.0f} Hz and the "
                f"time column {rate_hz:.0f} Hz. Using the header; --rate-hz overrides it."
            )
            return stated_hz
        return round(rate_hz) if abs(rate_hz - round(rate_hz)) < 2e-5 * rate_hz else rate_hz

    def _is_constant(self, column: Column) -> bool:
        """A constant time column cannot show a gap."""
        distinct_values = np.empty(0)
        for chunk in self.table.read_chunks([*self.channel_columns, column]):
            values = chunk.values[:, -1]
            distinct_values = np.union1d(distinct_values, values[np.isfinite(values)])
            if len(distinct_values) > 1:
                return False
        return True

    def _estimate_clock(self, column: Column) -> SampleClock:
        times_s = np.empty(0)
        # The channels are read too, because they may be needed to identify the decimal mark.
        for chunk in self.table.read_chunks([*self.channel_columns, column]):
            block_s = chunk.values[np.isfinite(chunk.values[:, 0]), -1]
            times_s = np.append(times_s, _continue_times(block_s, times_s[-1:], column))
            step_count = np.count_nonzero(np.diff(times_s) > 0)
            if step_count >= _CLOCK_STEP_COUNT or len(times_s) > _MAX_CLOCK_ROWS:
                break
        if (clock := estimate_clock(times_s[np.isfinite(times_s)])) is None:
            raise HallservoError(
                f"{self.table.header_location}: the column {column.name} does not increase. "
                "Sort the rows by time, or delete that column and give --rate-hz."
            )
        return clock

    def iter_blocks(self) -> Iterator[FloatArray]:
        """Yield blocks of rows of the channels."""
        time_column = self.time_column if self._clock else None
        extra_columns = [column for column in (self.counter_column, time_column) if column]
        chunks = self._iter_complete_chunks(extra_columns)
        if self.counter_column:
            chunks = self._iter_counted_chunks(chunks, self.counter_column)
        if self._clock and time_column:
            chunks = self._iter_timed_chunks(chunks, time_column, self._clock)
        for chunk in chunks:
            yield chunk.values[:, : len(self.channel_columns)]

    def _iter_timed_chunks(
        self, chunks: Iterator[TableChunk], column: Column, clock: SampleClock
    ) -> Iterator[TableChunk]:
        detector, last_s = GapDetector(clock), np.empty(0)
        pending_chunks: list[TableChunk] = []
        for chunk in chunks:
            times_s = _continue_times(chunk.values[:, -1], last_s, column)
            last_s = times_s[-1:]
            self._reject_gap(detector.find_gap(times_s, chunk.line_numbers))
            # A chunk is held until the next one shows that its end has no gap.
            yield from pending_chunks
            pending_chunks = [chunk]
        self._reject_gap(detector.find_gap(np.empty(0), np.empty(0, np.int64), is_last=True))
        yield from pending_chunks

    def _reject_gap(self, gap: tuple[int, str] | None) -> None:
        if gap:
            raise HallservoError(
                f"{self.table.path}:{gap[0]}: {gap[1]}. Split the recording there. If only "
                "the times are wrong, delete their column and give --rate-hz."
            )

    def _iter_counted_chunks(
        self, chunks: Iterator[TableChunk], column: Column
    ) -> Iterator[TableChunk]:
        last_count = np.nan
        for chunk in chunks:
            counts = chunk.values[:, len(self.channel_columns)]
            # A counter may wrap around, so only a step forward is a gap.
            steps = np.diff(counts, prepend=last_count)
            if (is_gap := steps > 1).any():
                raise HallservoError(
                    f"{self.table.path}:{chunk.line_numbers[is_gap.argmax()]}: {column.name} skips "
                    f"{steps[is_gap.argmax()] - 1:.0f} samples. Split the recording there."
                )
            last_count = counts[-1]
            yield chunk

    def _iter_complete_chunks(self, extra_columns: list[Column]) -> Iterator[TableChunk]:
        """Yield the rows up to the end of the channels, which must all end together."""
        channel_count = len(self.channel_columns)
        # LabVIEW writes channels of different lengths side by side, with the time of the longest.
        is_labview = "".join(self.table.layout.preamble[:1]).startswith("LabVIEW")
        error, sample_count, timed_row_count = None, 0, 0
        for line_numbers, values in self.table.read_chunks([*self.channel_columns, *extra_columns]):
            is_finite = np.isfinite(values)
            count = 0 if error else len(values)
            if not error and not (is_finite.all() or is_finite[:, :channel_count].all()):
                count, channel_index = np.argwhere(~is_finite[:, :channel_count])[0].tolist()
                error = HallservoError(
                    f"{self.table.path}:{line_numbers[count]}: sample {sample_count + count + 1} "
                    f"is empty or not finite in {self.channel_columns[channel_index].name}. "
                    "Fill it in, or end the recording there."
                )
            # A logger that is stopped may leave one last time with no samples.
            if not is_labview:
                timed_row_count += int(is_finite[count:, channel_count:].any(axis=1).sum())
            if error and (is_finite[count:, :channel_count].any() or timed_row_count > 1):
                raise error
            sample_count += count
            if count:
                yield TableChunk(line_numbers[:count], values[:count])


def _continue_times(times_s: FloatArray, previous_s: FloatArray, column: Column) -> FloatArray:
    """Return `times_s` continued past midnight, with the previous time for each empty cell."""
    times_s = np.append(previous_s, times_s)
    if (is_empty := ~np.isfinite(times_s)).any():
        times_s = times_s[np.maximum.accumulate(np.where(is_empty, 0, np.arange(len(times_s))))]
    if column.is_timestamp:
        day_steps = np.nan_to_num(np.round(np.diff(times_s, prepend=times_s[:1]) / _DAY_S))
        times_s = times_s - _DAY_S * np.cumsum(day_steps)
    return times_s[len(previous_s) :]
