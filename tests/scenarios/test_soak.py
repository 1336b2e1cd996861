"""Long runs with every auxiliary task enabled (`make test-soak`), and counter wrap-around."""

import os
from pathlib import Path

import numpy as np
import pytest

from controller.scenarios.auxiliary_tasks import prepare_auxiliary_tasks
from controller.service.axis_client import AxisClient
from controller.service.recorder import FlightRecorder
from controller.service.session import open_session
from tests.scenarios.harness import get_reference_model, open_axis_fixture
from tests.scenarios.injections import pause_loop
from tools.benchmarks.slow_board import scale_settings_to_rate


def get_resident_mb(pid):
    return int(Path(f"/proc/{pid}/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 1e6


@pytest.mark.soak
@pytest.mark.parametrize(
    ("realtime", "rate_hz", "duration_s"), [(False, 200.0, 3600), (True, 1000.0, 600)]
)
def test_memory_use_is_constant_and_no_fault_occurs(realtime, rate_hz, duration_s):
    rng, sizes_mb = np.random.default_rng(0), []
    with prepare_auxiliary_tasks() as tasks:
        settings = scale_settings_to_rate(rate_hz, tasks["collision"] | tasks["ranging"])
        with open_session(
            settings,
            get_reference_model(),
            realtime=realtime,
            state_directory=settings.files.state,
            prepare=lambda session: FlightRecorder(session, "soak"),
        ) as session:
            client, clock = AxisClient(session), session.connection.clock
            end_ns = clock.get_time_ns() + duration_s * 1e9
            while clock.get_time_ns() < end_ns:
                client.move_to(rng.uniform(1, 11), rng.uniform(10, 26))
                client.run_for(rng.uniform(0, 0.1))
                sizes_mb.append((get_resident_mb(os.getpid()), get_resident_mb(session.loop_pid)))
    # The baseline is at 20% of the run, when the recorder's ring buffer is already full.
    growth_mb = np.subtract(sizes_mb[-1], sizes_mb[len(sizes_mb) // 5])
    print(f"{len(sizes_mb)} moves; service and loop grew by {growth_mb} MB, to {sizes_mb[-1]}")
    assert growth_mb.max() < 5


def test_counters_wrap_around_without_a_fault():
    # The encoder's count passes 2³¹ half a millimetre into the move.
    with open_axis_fixture({"simulator.drive.encoder_zero_mm": 6.5 - 2**31 / 1000}) as axis:
        axis.session.loop.machine.get_snapshot()["axis0.health_monitor"].missed_count = 2**32 - 1
        pause_loop(axis, 0.0025)
        axis.start_constant_velocity()
        assert axis.wait_for_target()
        assert (axis.fault, axis.read_object(0x2100, 2)) == (None, 0)
