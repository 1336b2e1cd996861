"""The interface of an auxiliary task: it observes an axis and yields requests to it."""

from collections.abc import Iterator
from typing import NamedTuple, Protocol

from controller.core.faults import Fault
from controller.core.feedback.position_feedback import PositionEstimate
from controller.core.safety.state_machine import StateMachineView
from controller.core.signals import Demand, TickInputs


class FaultReport(NamedTuple):
    """Latch a fault, or renew a warning."""

    fault: Fault
    detail: str = ""


class FaultDetailUpdate(NamedTuple):
    """Replace the detail text, if `fault` is the latched one."""

    fault: Fault
    detail: str


class WarningClearance(NamedTuple):
    warning: Fault


class StopRequest(NamedTuple):
    """Plan a stop from the measured position and velocity, rather than from the demand."""


class BackOffRequest(NamedTuple):
    """Move to `target_mm` as part of a fault reaction, before the drive is disabled."""

    target_mm: float
    speed_mm_s: float


TaskRequest = FaultReport | FaultDetailUpdate | WarningClearance | StopRequest | BackOffRequest


class AxisView(Protocol):
    """A live, read-only view of an axis."""

    @property
    def state_machine(self) -> StateMachineView: ...

    @property
    def estimate(self) -> PositionEstimate: ...

    @property
    def demand(self) -> Demand: ...

    @property
    def trajectory_finished(self) -> bool: ...

    @property
    def excitation_active(self) -> bool: ...


class AuxiliaryTask(Protocol):
    def run_cycle(self, inputs: TickInputs, axis: AxisView) -> Iterator[TaskRequest]:
        """Do a bounded amount of work. Each request is applied before the task resumes."""
