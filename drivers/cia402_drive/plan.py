"""Decides whether and how a drive can be used. `probe` prints the plan; start-up applies it."""

from dataclasses import dataclass, field
from enum import StrEnum

from drivers.canopen_stack import cia402, communication, pdo
from drivers.canopen_stack.objects import make_key
from drivers.cia402_drive.modes import DRIVE_MODES, DriveMode
from drivers.cia402_drive.object_source import ObjectSource
from drivers.cia402_drive.objects import MAX_CURRENT
from drivers.cia402_drive.pdo_plan import PdoPlan, PdoSelector, compute_tick_bits
from drivers.cia402_drive.settings import DriveSettings
from drivers.cia402_drive.vendor_quirks import VendorQuirks, get_vendor_quirks

CONSUMER_HEARTBEAT_ENTRY = communication.CONSUMER_HEARTBEAT + 1
NO_WATCHDOG_MESSAGE = (
    "it has no watchdog: neither 0x1016 (heartbeat consumer) nor 0x100C and 0x100D (node guarding) "
    "can be set, so it would keep applying force if the controller stopped"
)
NO_WATCHDOG_REACTION_MESSAGE = (
    "its watchdog would have no effect: 0x6007 (abort connection option code) is 0, and cannot be "
    "set"
)
_DRIVE_PROFILE = 402


class WatchdogProtocol(StrEnum):
    HEARTBEAT = "heartbeat"
    GUARDING = "node guarding"


@dataclass(frozen=True)
class DriveRequirements:
    """What the rest of the configuration requires of the drive."""

    period_ns: int
    force_n: float
    stop_mm_s2: float
    speed_mm_s: float
    shared_bus: bool
    max_bits_per_tick: int
    """The bus budget of the cyclic frames."""


@dataclass
class DrivePlan:
    quirks: VendorQuirks
    modes: list[DriveMode] = field(default_factory=list)
    """Candidates in order of preference. All use the same target object."""
    watchdog_protocols: list[WatchdogProtocol] = field(default_factory=list)
    """Candidates in order of preference."""
    command_pdos: list[PdoPlan] = field(default_factory=list)
    feedback_pdo: PdoPlan | None = None
    uses_event_timer: bool = False
    """On a shared bus: the drive's event timer triggers the feedback, not a remote request."""
    rated_force_n: float | None = None
    force_limit_key: int | None = None
    """The object that limits the force, in thousandths of the rated force."""
    incompatibilities: list[str] = field(default_factory=list)
    """Why the drive cannot be used."""
    missing_settings: dict[str, str] = field(default_factory=dict)
    """Required configuration keys that are not set, each with its reason."""
    notes: list[str] = field(default_factory=list)

    def format_error(self, name: str) -> str | None:
        if self.incompatibilities:
            return f"{name} cannot be used: {'; '.join(self.incompatibilities)}."
        if self.missing_settings:
            return f"{name} " + " It also ".join(
                f"{reason}. Set {setting}." for setting, reason in self.missing_settings.items()
            )
        return None


def plan_drive(
    source: ObjectSource, settings: DriveSettings, requirements: DriveRequirements
) -> DrivePlan:
    plan = DrivePlan(get_vendor_quirks(source.get_value(communication.VENDOR_ID)))
    _select_watchdog_protocols(plan, source)
    if reason := _find_profile_error(source):
        plan.incompatibilities.insert(0, reason)
        return plan
    selector = PdoSelector(source, settings.node_id, requirements.shared_bus)
    _select_modes(plan, source, selector, settings)
    _select_feedback(plan, source, selector, settings, requirements)
    if plan.modes:
        _resolve_units(plan, source, settings)
        _check_bus_cycle(plan, requirements)
    return plan


def _find_profile_error(source: ObjectSource) -> str | None:
    reasons = [
        source.find_incompatibility(cia402.CONTROLWORD, require_writable=True),
        source.find_incompatibility(cia402.STATUSWORD, require_writable=False),
        source.find_incompatibility(cia402.MODE, require_writable=True),
    ]
    errors = ", ".join(filter(None, reasons)).replace(", it has no", ", no")
    profile = (source.get_value(communication.DEVICE_TYPE) or 0) & 0xFFFF
    if errors and profile not in (0, _DRIVE_PROFILE):
        return f"it is not a CiA 402 drive (0x1000 names profile {profile}): {errors}"
    return errors or None


def _select_watchdog_protocols(plan: DrivePlan, source: ObjectSource) -> None:
    if not source.find_incompatibility(CONSUMER_HEARTBEAT_ENTRY, require_writable=True):
        plan.watchdog_protocols.append(WatchdogProtocol.HEARTBEAT)
    if source.is_writable(communication.GUARD_TIME_MS) and source.is_writable(
        communication.LIFE_TIME_FACTOR
    ):
        plan.watchdog_protocols.append(WatchdogProtocol.GUARDING)
    reaction_key = cia402.ABORT_CONNECTION_OPTION
    if not plan.watchdog_protocols:
        plan.incompatibilities.append(NO_WATCHDOG_MESSAGE)
    elif plan.quirks.faults_on_timeout or source.is_writable(reaction_key):
        return
    elif source.get_value(reaction_key) == 0:
        plan.incompatibilities.append(NO_WATCHDOG_REACTION_MESSAGE)
    else:
        plan.notes.append(
            "0x6007 cannot be set, so vendor-specific settings decide what the motor does when the "
            "drive watchdog expires. Configure a fault in the vendor's tool, and verify it on the "
            "stage."
        )


def _find_mode_error(mode: DriveMode, source: ObjectSource, selector: PdoSelector) -> str | None:
    if reason := source.find_incompatibility(mode.target_key, require_writable=True):
        return reason
    if not selector.select_command_pdos(mode.target_key):
        command_keys = [cia402.CONTROLWORD, mode.target_key]
        return selector.explain_mapping_failure(pdo.RPDO_BASE_INDEX, command_keys)
    return None


def _select_modes(
    plan: DrivePlan, source: ObjectSource, selector: PdoSelector, settings: DriveSettings
) -> None:
    supported_mask = source.get_value(cia402.SUPPORTED_MODES)
    candidates = [mode for mode in DRIVE_MODES if settings.mode in (None, mode.name)]
    if supported_mask:
        candidates = [mode for mode in candidates if supported_mask & mode.support_mask]
    else:
        candidates.sort(
            key=lambda mode: (mode.is_velocity_mode, not source.has_entry(mode.indicator_key))
        )
    errors = []
    for mode in candidates:
        if reason := _find_mode_error(mode, source, selector):
            errors.append(reason)
            continue
        if supported_mask:
            plan.modes = [mode]
        else:
            plan.modes = [other for other in candidates if other.target_key == mode.target_key]
        plan.command_pdos = selector.select_command_pdos(mode.target_key)
        if not supported_mask:
            plan.notes.append(
                "0x6502 does not list the supported modes, so the mode is inferred from the "
                "objects. The drive must confirm it at start-up."
            )
        return
    requested = f"{settings.mode} mode (drive.mode)" if settings.mode else "torque or velocity mode"
    reasons = ", ".join(dict.fromkeys(errors))
    if not reasons:
        reasons = f"0x6502 is 0x{supported_mask:X}, which lists none"
    plan.incompatibilities.append(f"it has no usable {requested}: {reasons}")


def _select_feedback(
    plan: DrivePlan,
    source: ObjectSource,
    selector: PdoSelector,
    settings: DriveSettings,
    requirements: DriveRequirements,
) -> None:
    with_position = settings.encoder_um_per_count is not None
    if not selector.select_feedback_pdo(with_position=False):
        plan.incompatibilities.append(
            selector.explain_mapping_failure(pdo.TPDO_BASE_INDEX, [cia402.STATUSWORD])
        )
        return
    reason = source.find_incompatibility(cia402.POSITION, require_writable=False)
    if not reason and not selector.select_feedback_pdo(with_position=True):
        feedback_keys = [cia402.STATUSWORD, cia402.POSITION]
        reason = selector.explain_mapping_failure(pdo.TPDO_BASE_INDEX, feedback_keys)
    if reason and with_position:
        plan.incompatibilities.append(
            f"drive.encoder_um_per_count requires its encoder, but {reason}"
        )
        return
    if reason:
        plan.notes.append(f"Its encoder cannot be used for calibration: {reason}.")
    plan.feedback_pdo = feedback = selector.select_feedback_pdo(with_position)
    if feedback and requirements.shared_bus:
        inhibit_key = make_key(feedback.index, pdo.INHIBIT_100US)
        timer_key = make_key(feedback.index, pdo.TIMER_MS)
        plan.uses_event_timer = source.is_writable(inhibit_key) and source.is_writable(timer_key)
        cob_id = source.get_value(make_key(feedback.index, pdo.COB_ID)) or 0
        if not plan.uses_event_timer and cob_id & pdo.NO_RTR:
            plan.incompatibilities.append(
                "its TPDO supports neither timers nor remote requests, so it needs the "
                "controller's SYNC. Put it on a separate bus from the master"
            )


def _resolve_units(plan: DrivePlan, source: ObjectSource, settings: DriveSettings) -> None:
    quirks = plan.quirks
    has_rated_force = source.has_entry(cia402.RATED_TORQUE) and not quirks.rated_unit
    rated_mn = source.get_value(cia402.RATED_TORQUE) if has_rated_force else None
    plan.rated_force_n = settings.rated_force_n or (rated_mn / 1e3 if rated_mn else None)
    # An EDS does not describe the motor, so assume that the drive will report 0x6076.
    rated_known = plan.rated_force_n or (has_rated_force and not source.is_live)
    plan.force_limit_key = next(filter(source.is_writable, (cia402.MAX_TORQUE, MAX_CURRENT)), None)
    if not plan.modes[0].is_velocity_mode:
        if not rated_known:
            reason = "reports no rated force in 0x6076"
            if quirks.rated_unit:
                reason = f"reports 0x6076 in {quirks.rated_unit}, which is not a unit of force"
            plan.missing_settings["drive.rated_force_n"] = reason
        return
    if settings.velocity_um_s_per_unit is None:
        reason = f"expects velocities in {quirks.velocity_unit}"
        plan.missing_settings["drive.velocity_um_s_per_unit"] = reason
    if not (rated_known and plan.force_limit_key):
        plan.notes.append(
            "In velocity mode limits.force_n does not apply to this drive, which drives a jammed "
            "stage at its full current limit. Lower that limit in the vendor's tool"
            + (", or set drive.rated_force_n." if plan.force_limit_key else ".")
        )


def _check_bus_cycle(plan: DrivePlan, requirements: DriveRequirements) -> None:
    if plan.modes[0].cyclic and requirements.shared_bus:
        plan.notes.append(
            "The master produces SYNC on this bus, so the cyclic mode's targets are configured to "
            "apply on reception. If the drive requires SYNC, put it on a separate bus."
        )
    bits = compute_tick_bits([*plan.command_pdos, plan.feedback_pdo]) if plan.feedback_pdo else 0
    if bits > requirements.max_bits_per_tick:
        max_rate_hz = int(1e9 / requirements.period_ns * requirements.max_bits_per_tick / bits)
        plan.incompatibilities.append(
            f"its frames take {bits} bits per tick, but the bus budget is "
            f"{requirements.max_bits_per_tick}. Use a loop.rate_hz of at most {max_rate_hz}"
        )
