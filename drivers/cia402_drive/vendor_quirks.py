"""Vendor-specific drive behaviour that an EDS does not describe."""

from dataclasses import dataclass, field

from drivers.cia402_drive.objects import COPLEY_DESIRED_STATE, COPLEY_GUARDING_ACTION

COPLEY, MAXON, FAULHABER = 0xAB, 0xFB, 0x147
COPLEY_STATE_CANOPEN_SERVO = 30


@dataclass(frozen=True)
class VendorQuirks:
    required_writes: dict[int, int] = field(default_factory=dict)
    """Values to write before the drive accepts CiA 402 commands."""
    logged_keys: tuple[int, ...] = ()
    """Objects whose values are logged after configuration."""
    counts_per_acceleration_unit: int = 1
    unlimited_slope: int | None = None
    """The value of 0x6087 that disables the torque ramp. If None, the maximum slope is used."""
    faults_on_timeout: bool = False
    """Whether a watchdog timeout causes a fault regardless of 0x6007."""
    rated_unit: str | None = None
    """The unit of 0x6076, if it is never mN."""
    velocity_unit: str = "the drive's own unit"
    velocity_units_per_ramp_unit: int = 1
    """Velocity units per second at a ramp value of 1."""


VENDOR_QUIRKS = {
    COPLEY: VendorQuirks(
        required_writes={COPLEY_DESIRED_STATE: COPLEY_STATE_CANOPEN_SERVO},
        logged_keys=(COPLEY_GUARDING_ACTION,),
        counts_per_acceleration_unit=10,
        unlimited_slope=0,
        faults_on_timeout=True,
        velocity_unit="0.1 count/s, unless its factors are changed",
        velocity_units_per_ramp_unit=100,
    ),
    MAXON: VendorQuirks(rated_unit="µN·m", velocity_unit="rpm, unless 0x60A9 is changed"),
    # Its ramps are in rev/s², and its velocities in rpm.
    FAULHABER: VendorQuirks(
        velocity_unit="rpm, unless its factors are changed", velocity_units_per_ramp_unit=60
    ),
}


def get_vendor_quirks(vendor_id: int | None) -> VendorQuirks:
    return VENDOR_QUIRKS.get(vendor_id or 0, VendorQuirks())
