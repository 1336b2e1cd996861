"""Reports whether a drive is usable, and with which mode, watchdog, units and PDOs."""

from dataclasses import dataclass, field
from pathlib import Path

from controller.config.settings import Settings
from controller.service.drive_manager import compute_drive_requirements
from controller.storage.eds_file import load_device_description
from drivers.canopen_stack import cia402 as p402
from drivers.canopen_stack import communication as comm
from drivers.canopen_stack.objects import format_key
from drivers.cia402_drive.cyclic import compute_watchdog_timeout_ns
from drivers.cia402_drive.object_source import ObjectSource
from drivers.cia402_drive.plan import DrivePlan, WatchdogProtocol, plan_drive

_WATCHDOG_OBJECTS = {
    WatchdogProtocol.HEARTBEAT: "0x1016",
    WatchdogProtocol.GUARDING: "0x100C and 0x100D",
}
_MAX_LISTED_OBJECTS = 5


@dataclass
class DriveProbeResult:
    """The field names are the keys of `probe --json`. `deadman` is the watchdog protocol."""

    drive: str
    usable: bool
    reason: str
    lacks: list[str]
    settings_needed: dict[str, str]
    """Keys that the configuration must set before the drive is enabled, each with its reason."""
    notes: list[str]
    vendor_id: int | None
    mode: str | None = None
    mode_number: int | None = None
    deadman: str | None = None
    deadman_ms: int | None = None
    units: str | None = None
    rated_force_n: float | None = None
    force_limit: str | None = None
    pdos: list[str] = field(default_factory=list)
    state: str | None = None
    """A live drive's CiA 402 state."""
    error_code: int | None = None


def _describe_units(plan: DrivePlan, settings: Settings) -> str:
    mode = plan.modes[0]
    if mode.is_velocity_mode:
        scale = settings.drive.velocity_um_s_per_unit
        unit = f"{scale:g} µm/s" if scale else plan.quirks.velocity_unit
        return f"{format_key(mode.target_key)} in {unit}"
    if settings.drive.rated_force_n or plan.missing_settings:
        scale_source = "drive.rated_force_n"
    else:
        scale_source = "0x6076, read as mN (for a rotary motor, set drive.rated_force_n)"
    rated_force_text = f"{plan.rated_force_n:g} N, from " if plan.rated_force_n else ""
    return f"{format_key(mode.target_key)} in thousandths of {rated_force_text}{scale_source}"


def _format_drive_name(source: ObjectSource, vendor_id: int | None) -> str:
    vendor, product = source.description.vendor, source.description.product
    full_name = product if vendor.lower() in product.lower() else f"{vendor} {product}".strip()
    return full_name or (f"Vendor 0x{vendor_id:X}" if vendor_id else "An unnamed drive")


def assess_drive(source: ObjectSource, settings: Settings) -> DriveProbeResult:
    plan = plan_drive(source, settings.drive, compute_drive_requirements(settings))
    vendor_id = source.get_value(comm.VENDOR_ID)
    result = DriveProbeResult(
        drive=_format_drive_name(source, vendor_id),
        usable=not plan.incompatibilities,
        reason="; ".join(plan.incompatibilities),
        lacks=plan.incompatibilities,
        settings_needed={} if plan.incompatibilities else plan.missing_settings,
        notes=[] if plan.incompatibilities else plan.notes,
        vendor_id=vendor_id,
    )
    undescribed_indices = source.description.undescribed_indices[:_MAX_LISTED_OBJECTS]
    if plan.incompatibilities and undescribed_indices:
        indices = ", ".join(f"0x{index:04X}" for index in undescribed_indices)
        result.notes.append(
            f"The file lists objects that it does not describe ({indices}). It may be truncated."
        )
    if result.usable and plan.feedback_pdo:
        mode, watchdog = plan.modes[0], plan.watchdog_protocols[0]
        result.mode, result.mode_number, result.deadman = mode.name, mode.number, str(watchdog)
        timeout_ns = compute_watchdog_timeout_ns(settings.drive, settings.loop.period_ns)
        result.deadman_ms = timeout_ns // 1_000_000
        result.units, result.rated_force_n = _describe_units(plan, settings), plan.rated_force_n
        result.force_limit = format_key(plan.force_limit_key) if plan.force_limit_key else None
        result.pdos = [pdo.label for pdo in (*plan.command_pdos, plan.feedback_pdo)]
        is_fallback_mode = mode.is_velocity_mode and not settings.drive.mode
        fallback_text = "no usable torque mode, but " if is_fallback_mode else ""
        result.reason = (
            f"it has {fallback_text}mode {mode.label} and a watchdog by {watchdog} "
            f"({_WATCHDOG_OBJECTS[watchdog]})"
        )
    if source.is_live and (statusword := source.get_value(p402.STATUSWORD)) is not None:
        result.state = p402.decode_power_state(statusword).name.lower().replace("_", " ")
        result.error_code = source.get_value(p402.ERROR_CODE)
    return result


def probe_eds(path: Path, settings: Settings) -> DriveProbeResult:
    description = load_device_description(path, settings.drive.node_id)
    return assess_drive(ObjectSource(description), settings)
