"""A rising edge of controlword bit 4, held until the other RPDOs of the master's cycle arrive."""

from collections.abc import Collection, Iterable
from dataclasses import dataclass

from drivers.canopen_stack import cia402 as p402

RPDO_WINDOW_NS = 5_000_000
"""The maximum time between the RPDOs of one cycle. Other nodes' frames may lie between them."""

SET_POINT_KEYS = (
    p402.MODE, p402.TARGET_POSITION,
    p402.PROFILE_VELOCITY, p402.PROFILE_ACCELERATION, p402.PROFILE_DECELERATION,
)  # fmt: skip


@dataclass(frozen=True)
class SetPointRequest:
    controlword: int
    """The controlword that had the edge."""
    deadline_ns: int
    awaited_keys: tuple[int, ...]
    """The objects that a later frame of the same cycle may still write."""
    target_um: int | None
    """None if the last write of 0x607A was rejected."""
    target_received: bool
    """0x607A was written together with the edge or after it."""


def find_awaited_keys(
    rpdo_mappings: Iterable[Collection[int]], written_keys: Collection[int]
) -> tuple[int, ...]:
    """Return the mapped set-point objects that did not arrive in the controlword's own frame.

    Arriving at the same SYNC is not sufficient: a SYNC can fall between the frames of a cycle.
    """
    mapped_keys: set[int] = set()
    received_keys: set[int] = set()
    for mapping in rpdo_mappings:
        mapped_keys.update(mapping)
        if p402.CONTROLWORD in mapping:
            received_keys.update(key for key in mapping if key in written_keys)
    return tuple(key for key in SET_POINT_KEYS if key in mapped_keys and key not in received_keys)
