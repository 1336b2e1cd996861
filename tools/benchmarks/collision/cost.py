"""Measures the detector's computation time per tick, and the speed of `collision classify`."""

import tempfile
import time
from pathlib import Path

import numpy as np

from controller.core.tasks.collision import decode_acceleration_g
from controller.realtime.messages import TickRecord
from controller.scenarios.collision import (
    extract_segments,
    open_simulated_session,
    run_random_moves,
)
from tools.tables.vibration_playback import CollisionPlayback, load_collision_model
from tools.tables.vibration_recordings import save_segment

_RECORDED_S = 3.0
_REPEAT_COUNT = 5


def _measure_tick_costs_us(model_path: Path, ticks: list[TickRecord]) -> dict[str, float]:
    trained = load_collision_model(model_path)
    detector = trained.create_detector(trained.model.rate_hz)
    costs_ns = []
    for _ in range(_REPEAT_COUNT):
        detector.reset_state()
        for tick in ticks:
            burst = tick.inputs.vibration
            started_ns = time.perf_counter_ns()
            samples = decode_acceleration_g(burst.samples, burst.g_per_count)
            end_s = (detector.sample_count + samples.shape[1]) / trained.model.rate_hz
            motion = np.array([[end_s, tick.outputs.signals.demand_mm_s]])
            detector.process_samples(samples, motion, True)
            costs_ns.append(time.perf_counter_ns() - started_ns)
    # The median over each tick's repeats rejects interference from other processes.
    costs_us = np.median(np.reshape(costs_ns, (_REPEAT_COUNT, -1)), axis=0) / 1e3
    return {"tick_mean_us": float(costs_us.mean()), "tick_worst_us": float(costs_us.max())}


def measure_cost(model_path: Path, seed: int) -> dict[str, float]:
    """Time three channels at 26.7 kHz, per 1 ms tick and from files, excluding start-up."""
    with open_simulated_session(seed, {"collision.listen": True}) as session:
        ticks = run_random_moves(session, _RECORDED_S, np.random.default_rng(seed))
    metrics = _measure_tick_costs_us(model_path, ticks)
    segment = extract_segments(ticks)[0]
    with tempfile.TemporaryDirectory() as directory:
        wav_path = save_segment(segment, Path(directory))
        rows = np.vstack((np.arange(segment.samples.shape[1]) / segment.rate_hz, segment.samples)).T
        csv_path = wav_path.with_suffix(".csv")
        np.savetxt(csv_path, rows, "%.6f", ",", header="time_s,x,y,z", comments="")
        for file_format, path in (("wav", wav_path), ("csv", csv_path)):
            started_s = time.process_time()
            list(CollisionPlayback(model_path, path, None, []).iter_labels())
            elapsed_s = time.process_time() - started_s
            metrics[f"classify_{file_format}_times_real"] = segment.duration_s / elapsed_s
    return metrics
