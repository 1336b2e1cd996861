"""The tick timer on simulated time."""

from time import perf_counter_ns

from controller.realtime.tick_timer import TickTimer, TickTiming
from controller.simulation.simulation import Simulation


class SimulatedTickTimer(TickTimer):
    """Advances the simulation to each deadline, and samples the stage's true position there.

    With a `pacing_timer`, each tick also waits for a real deadline. If real deadlines are missed,
    simulated time falls behind and does not catch up.
    """

    def __init__(
        self, simulation: Simulation, period_ns: int, pacing_timer: TickTimer | None
    ) -> None:
        super().__init__(simulation.clock, period_ns, phase_ns=0)
        self._simulation = simulation
        self._pacing_timer = pacing_timer
        self._true_mm: float | None = None

    def wait_for_deadline(self) -> TickTiming:
        start_ns = perf_counter_ns()
        timing = super().wait_for_deadline()
        self._simulation.clock.overhead_ns += perf_counter_ns() - start_ns
        if self._pacing_timer:
            real_timing = self._pacing_timer.wait_for_deadline()
            timing = TickTiming(
                timing.time_ns, real_timing.late_ns, timing.missed_count + real_timing.missed_count
            )
        self._true_mm = self._simulation.stage.position_mm
        return timing

    def get_true_mm(self) -> float | None:
        """Return the stage's position at the latest deadline."""
        return self._true_mm
