"""Fuzzes the simulated CANopen node with random frames."""

import pickle
import random

import pytest

from controller.core.faults import Fault
from drivers.canopen_stack.frames import EXTENDED, REMOTE
from tests.scenarios.harness import NODE_ID, load_axis_dictionary, open_axis_fixture

AXIS_COB_IDS = [0, 0x80, *(base + NODE_ID for base in range(0x80, 0x780, 0x80)), 0x77F]
OBJECT_KEYS = [(index, subindex) for index in load_axis_dictionary() for subindex in range(4)]


def generate_random_frame(rng):
    """Most frames address this node, because uniformly random COB-IDs would rarely match it."""
    selector = rng.random()
    if selector < 0.5:
        index, subindex = rng.choice(OBJECT_KEYS)
        command = rng.choice([0x40, 0x23, 0x2B, 0x2F, 0x22, 0x21, 0x00, 0x60, rng.randrange(256)])
        value = rng.choice(
            [0, 1, 2, 3, 6, 7, 8, 15, 31, 128, rng.getrandbits(14), rng.getrandbits(32)]
        )
        data = bytes([command, index & 255, index >> 8, subindex]) + value.to_bytes(4, "little")
        return 0x600 + NODE_ID, data
    if selector < 0.505:
        return 0, bytes([rng.choice([1, 1, 1, 2, 0x80, 0x81, 0x82]), rng.choice([0, NODE_ID])])
    can_id = rng.choice(AXIS_COB_IDS) if selector < 0.8 else rng.randrange(0x800)
    flags = rng.choice([0, 0, 0, REMOTE, EXTENDED, REMOTE | EXTENDED])
    return can_id | flags, rng.randbytes(rng.randrange(9))


def send_random_frames(frame_count, seed, allow_enable):
    """Return the drive's controlwords. Without `allow_enable`, no frame contains Shutdown."""
    rng, controlwords, snapshot_sizes = random.Random(seed), set(), []
    with open_axis_fixture() as axis:
        for _ in range(frame_count // 7):
            for _ in range(7):
                can_id, data = generate_random_frame(rng)
                if not allow_enable:
                    data = bytes(byte | 1 if byte & 0x87 == 6 else byte for byte in data)
                axis.send_frame(can_id, data)
            axis.run_for(0.001)
            assert axis.fault is not Fault.SOFTWARE, axis.connection.status.fault_detail
            controlwords |= {controlword for _, controlword, _ in axis.get_drive_commands()}
            for log in (axis.drive_log, axis.master_log, axis.node.emcy.log, axis.node.emcy.active):
                log.clear()
            axis.master.subscribers.clear()
            if rng.random() < 0.01:
                snapshot_sizes.append(len(pickle.dumps(axis.session.loop.machine.get_snapshot())))
        assert max(snapshot_sizes) < 1.5 * min(snapshot_sizes)
        assert not axis.stage.hit_hard_stop or allow_enable
        return controlwords


@pytest.mark.parametrize("frame_count", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_random_frames_without_an_enable_sequence_never_enable_the_drive(frame_count):
    assert send_random_frames(frame_count, seed=1, allow_enable=False) <= {0x00, 0x80}


@pytest.mark.parametrize("frame_count", [10_000, pytest.param(1_000_000, marks=pytest.mark.slow)])
def test_random_frames_with_enable_sequences_cause_no_crash(frame_count):
    controlwords = send_random_frames(frame_count, seed=2, allow_enable=True)
    assert 0x0F in controlwords or frame_count < 100_000
