"""Builds the scope's history from a recording, reloading samples from the file on demand."""

from collections.abc import Callable
from functools import lru_cache, partial

from controller.errors import HallservoError
from controller.recording.entries import TickBlock
from controller.recording.reader import RecordingReader
from tools.scope.history import BlockSamples, SignalHistory

_MAX_FILE_BYTES = 8_000_000_000
_CHUNK_CACHE_SIZE = 400


def read_history(recording: RecordingReader, on_progress: Callable[[float], None]) -> SignalHistory:
    if recording.size_bytes > _MAX_FILE_BYTES:
        raise HallservoError(
            f"{recording.path} exceeds the scope's limit of {_MAX_FILE_BYTES // 10**9} GB. Use "
            "`hallservo explain`, or open it in Foxglove."
        )
    history = SignalHistory(recording.header)

    @lru_cache(_CHUNK_CACHE_SIZE)
    def load_chunk_samples(offset: int) -> dict[int, BlockSamples]:
        _, items = next(recording.iter_chunks(start_offset=offset), (offset, []))
        return {
            item.first_tick: history.decode_samples(item)
            for item in items
            if isinstance(item, TickBlock)
        }

    def reload_samples(offset: int, first_tick: int) -> BlockSamples:
        if first_tick not in load_chunk_samples(offset):
            raise HallservoError(
                f"{recording.path} has changed since it was opened. Restart the scope."
            )
        return load_chunk_samples(offset)[first_tick]

    with recording.translate_errors():
        for offset, items in recording.iter_chunks(on_progress):
            for item in items:
                if isinstance(item, TickBlock):
                    history.add_block(item, partial(reload_samples, offset, item.first_tick))
                else:
                    history.add_recorded_state(item)
    if history.get_snapshot() is None:
        raise recording.build_no_ticks_error()
    return history
