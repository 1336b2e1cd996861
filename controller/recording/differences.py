"""Compares two encoded columns bit for bit, field by field."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from controller.recording.codec import (
    ColumnDecoder,
    EncodedColumn,
    decode_float_column,
    encode_column,
)
from controller.recording.schema import MESSAGE_FIELDS
from models.arrays import BoolArray

_DECODER = ColumnDecoder()


@dataclass
class FieldDifference:
    """The attribute names are keys of `hallservo replay --json`."""

    first_tick: int
    count: int = 0
    largest: float | None = None
    """The maximum absolute difference. None unless the field is a float."""


@dataclass
class ColumnComparator:
    ignore_wording: bool = False
    """Compare only whether a message is present, since another build may word it differently."""
    differences: dict[str, FieldDifference] = field(default_factory=dict)
    unmatched_fields: set[str] = field(default_factory=set)
    """The fields that are present in only one of the two columns."""

    def compare_columns(
        self,
        name: str,
        recorded: EncodedColumn,
        replayed: EncodedColumn,
        first_tick: int,
        tick_count: int,
    ) -> BoolArray:
        """Update `differences`, and return a mask of the ticks at which the columns differ."""
        mismatch_mask = np.zeros(tick_count, np.bool_)
        if recorded == replayed:
            return mismatch_mask
        if recorded["kind"] == replayed["kind"] == "record":
            recorded_fields, replayed_fields = recorded["fields"], replayed["fields"]
            self.unmatched_fields.update(
                f"{name}.{key}" for key in recorded_fields.keys() ^ replayed_fields.keys()
            )
            for key in replayed_fields:
                if key in recorded_fields:
                    mismatch_mask |= self.compare_columns(
                        f"{name}.{key}",
                        recorded_fields[key],
                        replayed_fields[key],
                        first_tick,
                        tick_count,
                    )
            return mismatch_mask
        max_difference = None
        if recorded["kind"] == replayed["kind"] == "float":
            recorded_values = decode_float_column(recorded)
            replayed_values = decode_float_column(replayed)
            mismatch_mask = recorded_values.view(np.int64) != replayed_values.view(np.int64)
            with np.errstate(invalid="ignore"):
                absolute_differences = np.abs(replayed_values - recorded_values)
                max_difference = float(np.fmax.reduce(absolute_differences, initial=0.0))
        else:
            pairs: Iterable[Any] = zip(
                _DECODER.decode_column(recorded, tick_count),
                _DECODER.decode_column(replayed, tick_count),
                strict=True,
            )
            if self.ignore_wording and name.rpartition(".")[2] in MESSAGE_FIELDS:
                pairs = map(_mask_text, pairs)
            mismatch_mask = np.array([not _is_bit_identical(*pair) for pair in pairs], np.bool_)
        if mismatch_mask.any():
            first_mismatch_tick = first_tick + int(mismatch_mask.argmax())
            difference = self.differences.setdefault(name, FieldDifference(first_mismatch_tick))
            difference.count += int(mismatch_mask.sum())
            if max_difference is not None:
                difference.largest = max(difference.largest or 0.0, max_difference)
        return mismatch_mask


def _mask_text(value: Any) -> Any:
    """Replace each string in `value` by whether it is non-empty."""
    if isinstance(value, list | tuple):
        return list(map(_mask_text, value))
    return bool(value) if isinstance(value, str) else value


def _is_bit_identical(recorded: object, replayed: object) -> bool:
    return recorded is replayed or encode_column([recorded]) == encode_column([replayed])
