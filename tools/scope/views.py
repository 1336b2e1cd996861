"""Queries on a history snapshot: a time window for display, a trigger search, and CSV export."""

from bisect import bisect_left, bisect_right
from collections.abc import Iterator, Sequence
from operator import attrgetter, itemgetter
from typing import Any

import numpy as np
from scipy.signal import welch

from controller.recording.fault_codes import (
    decode_sensor_mask,
    get_cause_and_remedy,
    get_fault_name,
    get_warning_causes,
)
from drivers.canopen_stack import cia402
from models.arrays import FloatArray
from tools.reports.decimation import decimate_min_max
from tools.reports.timeline import format_enum_value, format_power_state
from tools.scope.history import HistoryBlock, HistorySnapshot

TRIGGER_EDGES = ("rising", "falling", "beyond")
# Above this block count, the envelopes alone provide enough points for the plot's width.
_MAX_FULL_RESOLUTION_BLOCKS = 400
_SPECTRUM_BLOCK_COUNT = 11
_SPECTRUM_SAMPLE_COUNT = 1024
_MAX_ANNOTATIONS = 40
_DISPLAY_DECIMALS = 5
# A longer interval between two blocks is drawn as a gap in the lines.
_MIN_GAP_S = 0.03


def _count_started_blocks(snapshot: HistorySnapshot, time_s: float) -> int:
    """Return the number of blocks that start at or before `time_s`."""
    return bisect_right(snapshot.blocks, time_s, key=attrgetter("start_s"))


def _select_blocks(snapshot: HistorySnapshot, from_s: float, to_s: float) -> Sequence[HistoryBlock]:
    first_index = bisect_left(snapshot.blocks, from_s, key=attrgetter("end_s"))
    return snapshot.blocks[first_index : _count_started_blocks(snapshot, to_s)]


def _select_rows(block: HistoryBlock, from_s: float, to_s: float) -> FloatArray:
    table = block.load_samples().table
    if from_s <= block.start_s and block.end_s <= to_s:
        return table
    return table[(table[:, 0] >= from_s) & (table[:, 0] <= to_s)]


def _convert_to_json_list(values: FloatArray) -> list[Any]:
    json_values: list[Any] = values.round(_DISPLAY_DECIMALS).tolist()
    for index in np.flatnonzero(~np.isfinite(values)):
        json_values[index] = None
    return json_values


def _build_series(
    snapshot: HistorySnapshot, from_s: float, to_s: float, bucket_count: int
) -> dict[str, list[Any]]:
    blocks = _select_blocks(snapshot, from_s, to_s)
    if not blocks:
        return {name: [] for name in snapshot.column_names}
    full_resolution = len(blocks) <= _MAX_FULL_RESOLUTION_BLOCKS
    tables = [
        _select_rows(block, from_s, to_s) if full_resolution else block.envelope for block in blocks
    ]
    table = decimate_min_max(np.concatenate(tables), bucket_count)
    gap_threshold_s = max(_MIN_GAP_S, 2 / snapshot.header.rate_hz, (to_s - from_s) / bucket_count)
    starts_s, ends_s = np.array([(block.start_s, block.end_s) for block in blocks]).T
    is_gap = starts_s[1:] - ends_s[:-1] > gap_threshold_s
    gap_rows = np.full((is_gap.sum(), table.shape[1]), np.nan)
    gap_rows[:, 0] = (starts_s[1:] + ends_s[:-1])[is_gap] / 2
    table = np.insert(table, np.searchsorted(table[:, 0], gap_rows[:, 0]), gap_rows, axis=0)
    return dict(zip(snapshot.column_names, map(_convert_to_json_list, table.T), strict=True))


def _get_axis_state(
    snapshot: HistorySnapshot, block: HistoryBlock, time_s: float
) -> dict[str, Any]:
    samples = block.load_samples()
    row = samples.table[max(bisect_right(samples.table[:, 0], time_s) - 1, 0)]
    values = dict(zip(snapshot.column_names, _convert_to_json_list(row), strict=True))
    code = int(values["fault"] or 0)
    cause, remedy = get_cause_and_remedy(code, samples.fault_details.get(code, ""))
    return {
        "values": values,
        "state": format_power_state(int(values["statusword"] or 0)),
        "mode": format_enum_value(cia402.OperationMode, int(values["mode"] or 0)),
        "fault": f"{get_fault_name(code)}: {cause} {remedy}" if code else None,
        "warnings": get_warning_causes(int(values["warnings"] or 0)),
        "excluded_sensors": decode_sensor_mask(int(values["failed_sensors"] or 0)),
    }


def _compute_spectrum(blocks: Sequence[HistoryBlock]) -> list[list[Any]] | None:
    """Return the frequencies, and each axis's amplitude in mg RMS."""
    block_samples = [block.load_samples() for block in blocks]
    samples_g = np.concatenate([samples.vibration_g for samples in block_samples], dtype=np.float64)
    rate_hz = max(samples.vibration_rate_hz for samples in block_samples)
    segment_length = min(len(samples_g), _SPECTRUM_SAMPLE_COUNT)
    if segment_length < 2 or not rate_hz:
        return None
    frequencies_hz, power = welch(samples_g.T, rate_hz, nperseg=segment_length, scaling="spectrum")
    # A failed accelerometer gives zeros, which the page's logarithmic scale cannot plot.
    amplitudes_mg = np.maximum(1e3 * np.sqrt(power[:, 1:]), 10.0**-_DISPLAY_DECIMALS)
    return [
        _convert_to_json_list(frequencies_hz[1:].astype(np.float64)),
        *map(_convert_to_json_list, amplitudes_mg),
    ]


def build_view(
    snapshot: HistorySnapshot, from_s: float, to_s: float, bucket_count: int
) -> dict[str, Any]:
    """The state and heat map are those at `to_s`. The spectrum covers the view's last second."""
    last_block = snapshot.blocks[max(_count_started_blocks(snapshot, to_s) - 1, 0)]
    spectrum_blocks = _select_blocks(snapshot, from_s, to_s)[-_SPECTRUM_BLOCK_COUNT:]
    heat_maps = snapshot.heat_maps[: bisect_right(snapshot.heat_maps, to_s, key=itemgetter(0))]
    events = [event for event in snapshot.annotations if from_s <= event.time_s <= to_s]
    faults = [event for event in snapshot.annotations if event.is_fault]
    return {
        "from_s": from_s,
        "to_s": to_s,
        "series": _build_series(snapshot, from_s, to_s, bucket_count),
        **_get_axis_state(snapshot, last_block, to_s),
        "spectrum": _compute_spectrum(spectrum_blocks or [last_block]),
        "heat_map": heat_maps[-1][1] if heat_maps else None,
        "events": events[-_MAX_ANNOTATIONS:],
        "faults": faults[-_MAX_ANNOTATIONS:],
    }


def find_trigger_time_s(
    snapshot: HistorySnapshot, name: str, edge: str, level: float, after_s: float
) -> float | None:
    """Return the first time after `after_s` at which the signal `name` crosses `level`.

    The edge `beyond` compares absolute values.
    """
    column_index = snapshot.column_names.index(name)

    def is_beyond_level(table: FloatArray) -> Any:
        values = table[:, column_index]
        if edge == "beyond":
            return np.abs(values) > abs(level)
        return values > level if edge == "rising" else values < level

    # Edge-triggered: a signal that starts beyond the level must first return.
    was_beyond_level = True
    first_index = max(_count_started_blocks(snapshot, after_s) - 1, 0)
    for block in snapshot.blocks[first_index:]:
        if not is_beyond_level(block.envelope).any():
            was_beyond_level = False
            continue
        table = block.load_samples().table
        beyond_level = is_beyond_level(table)
        previously_beyond_level = np.append(was_beyond_level, beyond_level[:-1])
        crossings = beyond_level & ~previously_beyond_level & (table[:, 0] > after_s)
        if crossings.any():
            return float(table[crossings.argmax(), 0])
        was_beyond_level = bool(beyond_level[-1])
    return None


def iter_csv_chunks(snapshot: HistorySnapshot, from_s: float, to_s: float) -> Iterator[bytes]:
    """Yield the header and every tick of the window, without decimation."""
    yield (",".join(snapshot.column_names) + "\n").encode()
    template = b",".join([b"%.12g"] * len(snapshot.column_names)) + b"\n"
    for block in _select_blocks(snapshot, from_s, to_s):
        rows = _select_rows(block, from_s, to_s).tolist()
        yield b"".join(template % tuple(row) for row in rows).replace(b"nan", b"")
