"""The read-only objects whose values are computed when the master reads them."""

from collections.abc import Callable

from controller.core.cia402 import objects
from controller.core.cia402.application import Cia402Application
from controller.core.cia402.modes.base import ModeContext, convert_to_um
from controller.core.control.force_controller import ForceController
from controller.core.feedback.position_feedback import PositionFeedback
from controller.core.safety.health_monitor import HealthMonitor
from controller.core.safety.state_machine import StateMachineView
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack.objects import OdValue

_U32_MAX = 0xFFFF_FFFF


def create_live_object_readers(
    application: Cia402Application,
    context: ModeContext,
    state_machine: StateMachineView,
    feedback: PositionFeedback,
    health_monitor: HealthMonitor,
    force_controller: ForceController,
    period_ns: int,
) -> dict[int, Callable[[], OdValue]]:
    to_user_um = context.convert_to_user_um
    return {
        p402.STATUSWORD: application.get_statusword,
        p402.MODE_DISPLAY: lambda: application.mode,
        p402.ERROR_CODE: lambda: state_machine.fault.emcy_code if state_machine.fault else 0,
        p402.POSITION: lambda: to_user_um(feedback.position_mm),
        p402.VELOCITY: lambda: convert_to_um(feedback.estimate.velocity_mm_s),
        p402.POSITION_DEMAND: lambda: to_user_um(context.demand.position_mm),
        p402.VELOCITY_DEMAND: lambda: convert_to_um(context.demand.velocity_mm_s),
        p402.FOLLOWING_ERROR: lambda: convert_to_um(context.following_error_mm),
        p402.TORQUE_DEMAND: lambda: round(1e3 * force_controller.force_n / context.limits.force_n),
        p402.RATED_TORQUE: lambda: convert_to_um(context.limits.force_n),
        p402.MAX_PROFILE_VELOCITY: lambda: convert_to_um(context.limits.speed_mm_s),
        p402.MAX_ACCELERATION: lambda: convert_to_um(context.limits.acceleration_mm_s2),
        p402.MIN_POSITION: lambda: to_user_um(context.travel_mm[0]),
        p402.MAX_POSITION: lambda: to_user_um(context.travel_mm[1]),
        objects.RATE_HZ: lambda: 1e9 / period_ns,
        objects.MISSED_TICKS: lambda: health_monitor.missed_count & _U32_MAX,
        objects.MAX_LATE_US: lambda: min(health_monitor.max_late_ns // 1000, _U32_MAX),
        objects.POSITION_VALID: lambda: int(
            feedback.estimate.valid and not feedback.estimate.jogging
        ),
        objects.SIGMA_UM: lambda: 1e3 * feedback.estimate.sigma_mm,
        objects.FAILED_SENSORS: lambda: feedback.estimate.failed_sensors & _U32_MAX,
        objects.DRIFT: lambda: feedback.estimate.drift,
        objects.FAULT: lambda: state_machine.fault.code if state_machine.fault else 0,
        objects.WARNINGS: lambda: state_machine.warning_mask,
        objects.DRIVE_ERROR: lambda: health_monitor.drive_emcy_code,
    }
