"""Trains a collision model on the simulated axis, and drives the axis into an obstacle."""

import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from operator import attrgetter
from pathlib import Path
from typing import Any

import numpy as np

from controller.commissioning.vibration_segments import (
    VIBRATION_FIELDS,
    VibrationTick,
    split_segments,
)
from controller.config.dotted_keys import apply_overrides
from controller.core.faults import FAULTS_BY_CODE
from controller.core.safety.state_machine import SERVO_ACTIVE_PHASES, AxisPhase
from controller.errors import HallservoError
from controller.realtime.messages import TickRecord
from controller.scenarios.reference_rig import load_reference_settings
from controller.service.axis_client import AxisClient, build_move_command
from controller.service.session import AxisSession, open_session
from controller.service.tick_arrays import TickArrays
from controller.simulation.interventions import add_obstacle
from models.arrays import FloatArray
from models.collision.model_file import TrainedCollisionModel, encode_model
from models.collision.segments import NORMAL_LABEL, VibrationSegment
from models.collision.training import train_model
from models.position.model import load_bundled_model

SPEED_MM_S = 20.0
SPEED_RANGE_MM_S = (10.0, 26.0)
STROKE_MM = (1.0, 11.0)
_OBSTACLE_MM = 8.5
_POST_COLLISION_S = 0.6
SettingsOverrides = Mapping[str, Any]


@contextmanager
def open_simulated_session(seed: int, overrides: SettingsOverrides) -> Iterator[AxisSession]:
    settings = apply_overrides(load_reference_settings(), {"simulator.seed": seed, **overrides})
    with open_session(settings, load_bundled_model()) as session:
        yield session


def run_random_moves(
    session: AxisSession, duration_s: float, rng: np.random.Generator
) -> list[TickRecord]:
    """Move to random positions at random speeds, with a dwell of up to 0.1 s at each."""
    client, clock = AxisClient(session), session.connection.clock
    client.enable_axis()
    end_ns = clock.get_time_ns() + duration_s * 1e9
    with client.capture_ticks() as ticks:
        while clock.get_time_ns() < end_ns:
            client.move_to(rng.uniform(*STROKE_MM), rng.uniform(*SPEED_RANGE_MM_S))
            client.run_for(rng.uniform(0, 0.1))
    return ticks


def extract_segments(ticks: list[TickRecord]) -> list[VibrationSegment]:
    fields = attrgetter("number", *VIBRATION_FIELDS)
    return list(split_segments(VibrationTick(*fields(tick)) for tick in ticks))


@contextmanager
def train_temporary_model(
    seed: int, duration_s: float, overrides: SettingsOverrides
) -> Iterator[Path]:
    """Yield the path of a collision model trained on `duration_s` of collision-free moves."""
    with open_simulated_session(seed, {**overrides, "collision.listen": True}) as session:
        ticks = run_random_moves(session, duration_s, np.random.default_rng([seed, 4]))
    model = train_model({NORMAL_LABEL: extract_segments(ticks)})[0]
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "collision.json"
        path.write_bytes(encode_model(TrainedCollisionModel(model)))
        yield path


@dataclass(frozen=True)
class CollisionTrace:
    """One value per tick. `time_ms` is zero at the first contact with the obstacle."""

    ticks: list[TickRecord]
    time_ms: FloatArray
    contact_n: FloatArray

    def _find_first_tick(self, predicate: Callable[[TickRecord], object]) -> int | None:
        return next((index for index, tick in enumerate(self.ticks) if predicate(tick)), None)

    def compute_metrics(self) -> dict[str, Any]:
        trip_index = self._find_first_tick(lambda tick: tick.outputs.signals.fault)
        braking_index = self._find_first_tick(
            lambda tick: tick.outputs.signals.phase != AxisPhase.RUNNING
        )
        fault = FAULTS_BY_CODE.get(self.ticks[-1].outputs.signals.fault)
        ticks_to_brake = None
        if trip_index is not None and braking_index is not None:
            ticks_to_brake = braking_index - trip_index
        # The impulse covers powered ticks only: once the motor is off, static friction can hold
        # the stage against the obstacle indefinitely.
        powered = [tick.outputs.signals.phase in SERVO_ACTIVE_PHASES for tick in self.ticks]
        return {
            "fault": fault and fault.name,
            "trip_ms": None if trip_index is None else float(self.time_ms[trip_index]),
            "ticks_to_brake": ticks_to_brake,
            "peak_force_n": float(self.contact_n.max()),
            "impulse_n_s": float(np.trapezoid(self.contact_n * powered, self.time_ms / 1e3)),
        }


def simulate_collision(
    seed: int, overrides: SettingsOverrides, speed_mm_s: float = SPEED_MM_S
) -> CollisionTrace:
    with open_simulated_session(seed, overrides) as session:
        assert session.simulation
        stage, client = session.simulation.stage, AxisClient(session)
        # The random offset varies the time of contact within a tick.
        obstacle_mm = _OBSTACLE_MM + np.random.default_rng(seed).uniform(0, 0.5)
        add_obstacle(session.simulation, obstacle_mm)
        client.enable_axis()
        forces_n: list[float] = []
        with client.capture_ticks() as ticks:
            session.connection.add_subscriber(
                TickRecord, lambda _: forces_n.append(abs(stage.contact_n))
            )
            with suppress(HallservoError):
                client.execute_motion(build_move_command(STROKE_MM[1], speed_mm_s))
            session.run_for(_POST_COLLISION_S)
    time_ns, position_mm = TickArrays.from_ticks(ticks, "inputs.time_ns", "true_mm").columns
    time_ms, true_mm = time_ns / 1e6, np.maximum.accumulate(position_mm)
    contact_index = max(int(true_mm.searchsorted(obstacle_mm)), 1)
    span = slice(contact_index - 1, contact_index + 1)
    contact_ms = np.interp(obstacle_mm, true_mm[span], time_ms[span])
    return CollisionTrace(ticks, time_ms - contact_ms, np.array(forces_n[: len(ticks)]))
