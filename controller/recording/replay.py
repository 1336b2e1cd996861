"""Runs a recording's inputs through the core, and compares outputs and state with the recording."""

import gc
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from controller.core.machine import Machine
from controller.core.signals import TickOutputs
from controller.errors import HallservoError
from controller.recording.codec import IncompatibleRecordingError, ObjectDecoder, encode_column
from controller.recording.differences import ColumnComparator
from controller.recording.entries import RecordedSnapshot, TickBlock
from controller.recording.fault_codes import get_fault_name
from controller.recording.header import get_build_info
from controller.recording.reader import RecordingReader
from controller.recording.replay_overrides import ReplayOverrides

_MAX_REPORTED_ITEMS = 100
_GC_THRESHOLD = 50_000

BlockCallback = Callable[[TickBlock, Sequence[TickOutputs]], None]


@contextmanager
def _raise_gc_threshold() -> Iterator[None]:
    """Avoid a garbage collection per decoded block. Ticks create no reference cycles."""
    previous_thresholds = gc.get_threshold()
    gc.set_threshold(_GC_THRESHOLD)
    try:
        yield
    finally:
        gc.set_threshold(*previous_thresholds)


@dataclass
class _FaultHistory:
    """The latched faults in order of occurrence, up to `_MAX_REPORTED_ITEMS`."""

    faults: list[dict[str, Any]] = field(default_factory=list)
    latched_code: int = 0

    def add_codes(self, codes: list[int], first_tick: int) -> None:
        if set(codes) == {self.latched_code}:
            return
        for index, code in enumerate(codes):
            if code and code != self.latched_code and len(self.faults) < _MAX_REPORTED_ITEMS:
                self.faults.append({"tick": first_tick + index, "fault": get_fault_name(code)})
            self.latched_code = code


class Replayer:
    def __init__(
        self,
        recording: RecordingReader,
        config_path: Path | None = None,
        assignments: Sequence[str] = (),
    ) -> None:
        self._recording = recording
        self._decoder = ObjectDecoder()
        with self._translate_errors():
            self._axis_config = self._decoder.decode_value(recording.header.setup)
        self._overrides = None
        if config_path or assignments:
            self._overrides = ReplayOverrides(
                recording, self._axis_config, config_path, assignments
            )
        self._machine: Machine | None = None
        self._next_tick: int | None = None
        same_code = recording.header.build.get("code") == get_build_info()["code"]
        self._comparator = ColumnComparator(ignore_wording=not same_code)
        self._recorded_faults, self._replayed_faults = _FaultHistory(), _FaultHistory()
        self._gaps: list[dict[str, int]] = []
        self._tick_count = self._mismatch_count = 0
        self._skipped_tick_count = self._missing_tick_count = 0
        self._snapshot_count = self._snapshot_mismatch_count = 0

    def run_replay(
        self,
        on_progress: Callable[[float], None] = lambda _: None,
        on_block: BlockCallback | None = None,
    ) -> dict[str, Any]:
        started_s = time.perf_counter()
        with self._translate_errors(), _raise_gc_threshold():
            for item in self._recording.iter_items(on_progress):
                self._process_item(item, on_block)
        if not self._tick_count:
            raise self._recording.build_no_ticks_error()
        return self._build_results(time.perf_counter() - started_s)

    @contextmanager
    def _translate_errors(self) -> Iterator[None]:
        recording = self._recording
        try:
            with recording.translate_errors():
                yield
        except IncompatibleRecordingError as error:
            raise HallservoError(
                f"{recording.path} cannot be replayed: {error}. Replay it with hallservo "
                f"{recording.header.build.get('hallservo')}. `explain` and `scope` still open it."
            ) from None

    def _process_item(
        self, item: TickBlock | RecordedSnapshot, on_block: BlockCallback | None
    ) -> None:
        first_tick = item.first_tick if isinstance(item, TickBlock) else item.tick_index
        if self._next_tick is not None and self._next_tick != first_tick:
            # The core's state after a gap is unknown, so the replay resumes at the next snapshot.
            self._machine = None
            gap_tick_count = first_tick - self._next_tick
            self._missing_tick_count += gap_tick_count
            if len(self._gaps) < _MAX_REPORTED_ITEMS:
                self._gaps.append({"first_tick": self._next_tick, "ticks": gap_tick_count})
        self._next_tick = item.end_tick if isinstance(item, TickBlock) else first_tick
        if isinstance(item, RecordedSnapshot):
            if self._machine:
                self._compare_state(self._machine, item)
            else:
                self._machine = self._restore_machine(item)
        elif self._machine:
            outputs = self._replay_block(self._machine, item)
            if on_block:
                on_block(item, outputs)
        else:
            self._skipped_tick_count += item.tick_count

    def _restore_machine(self, snapshot: RecordedSnapshot) -> Machine:
        states = {
            name: self._decoder.decode_value(column) for name, column in snapshot.components.items()
        }
        if self._overrides:
            return self._overrides.restore_machine(states)
        machine = Machine([self._axis_config])
        initial_states = machine.get_snapshot()
        self._decoder.mismatched_fields |= initial_states.keys() ^ states.keys()
        machine.restore_snapshot(initial_states | states)
        return machine

    def _replay_block(self, machine: Machine, block: TickBlock) -> list[TickOutputs]:
        outputs: list[TickOutputs] = []
        for inputs in self._decoder.decode_column(block.get_column("inputs"), block.tick_count):
            machine.compute_commands((inputs,))
            outputs += machine.run_auxiliary_tasks((inputs,))
        mismatch_mask = self._comparator.compare_columns(
            "outputs",
            block.get_column("outputs"),
            encode_column(outputs),
            block.first_tick,
            block.tick_count,
        )
        self._tick_count += block.tick_count
        self._mismatch_count += int(mismatch_mask.sum())
        self._recorded_faults.add_codes(block.get_values("outputs.signals.fault"), block.first_tick)
        replayed_codes = [output.signals.fault for output in outputs]
        self._replayed_faults.add_codes(replayed_codes, block.first_tick)
        return outputs

    def _compare_state(self, machine: Machine, snapshot: RecordedSnapshot) -> None:
        """Covers values that reach the outputs only on request, such as ultrasonic distances."""
        has_mismatch = False
        for name, state in machine.get_snapshot().items():
            if name in snapshot.components:
                recorded, replayed = snapshot.components[name], encode_column([state])
                mismatch_mask = self._comparator.compare_columns(
                    f"state.{name}", recorded, replayed, snapshot.tick_index, tick_count=1
                )
                has_mismatch |= bool(mismatch_mask[0])
        self._snapshot_count += 1
        self._snapshot_mismatch_count += has_mismatch

    def _build_notes(self, build_differences: list[str]) -> list[str]:
        notes = self._recording.get_integrity_warnings()
        if self._gaps:
            notes.append(
                f"{self._missing_tick_count} ticks are missing from the recording, starting at "
                f"tick {self._gaps[0]['first_tick']}. After a gap the replay resumes at the next "
                f"snapshot, so {self._skipped_tick_count} recorded ticks were skipped."
            )
        elif self._skipped_tick_count:
            notes.append(
                f"The first {self._skipped_tick_count} ticks were skipped: "
                "no snapshot precedes them."
            )
        if build_differences:
            notes.append(
                f"The file was recorded with another build ({'; '.join(build_differences)}), "
                "so results may differ."
            )
        if field_names := self._decoder.mismatched_fields | self._comparator.unmatched_fields:
            notes.append(f"Only one of the two releases has {', '.join(sorted(field_names))}.")
        if self._overrides:
            notes += self._overrides.notes
        return notes

    def _build_results(self, elapsed_s: float) -> dict[str, Any]:
        recording, overrides = self._recording, self._overrides
        recorded_build = recording.header.build
        build_differences = [
            f"{key}: recorded {recorded_build.get(key)}, current {current_value}"
            for key, current_value in get_build_info().items()
            if recorded_build.get(key) != current_value
        ]
        # Output fields are listed before state fields.
        field_differences = self._comparator.differences.items()
        differences = sorted(field_differences, key=lambda item: item[0].startswith("state."))
        duration_s = self._tick_count / recording.header.rate_hz
        return {
            "ticks": self._tick_count,
            "mismatches": self._mismatch_count,
            "snapshots": self._snapshot_count,
            "snapshot_mismatches": self._snapshot_mismatch_count,
            "differences": {name: asdict(difference) for name, difference in differences},
            "changes": overrides.changes if overrides else [],
            "recorded_faults": self._recorded_faults.faults,
            "replayed_faults": self._replayed_faults.faults,
            "gaps": self._gaps,
            "missing_ticks": self._missing_tick_count,
            "skipped_ticks": self._skipped_tick_count,
            "cut_short": recording.truncated,
            "same_build": not build_differences,
            "duration_s": duration_s,
            "times_real_time": duration_s / elapsed_s,
            "notes": self._build_notes(build_differences),
        }
