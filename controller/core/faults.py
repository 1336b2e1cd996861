"""Every fault and warning: its number, EMCY code, reaction, cause and remedy."""

from enum import Enum

_FIRST_WARNING_CODE = 64


class FaultReaction(Enum):
    """Each value is the text for the manual's fault table."""

    WARN = "continues"
    BRAKE = "brakes, then disables"
    QUICK_STOP = "quick-stops the drive"


WARN, BRAKE, QUICK_STOP = FaultReaction


class Fault(Enum):
    """Masters and recordings depend on `code` and `emcy_code`, so they never change."""

    def __init__(
        self, code: int, emcy_code: int | None, reaction: FaultReaction, cause: str, remedy: str
    ) -> None:
        self.code = code
        self.emcy_code = emcy_code
        self.reaction = reaction
        self.cause = cause
        self.remedy = remedy
        self.warning_bit = 1 << code - _FIRST_WARNING_CODE if reaction is WARN else 0
        """The bit in the warning mask, or 0 for a fault."""

    def format_message(self, detail: str = "") -> str:
        detail_text = f" ({detail})" if detail else ""
        return f"{self.cause}{detail_text}. {self.remedy}."

    # Each row has the number, the EMCY code and the reaction, then the cause, then the remedy.
    # fmt: off
    SOFTWARE = (
        1, 0x6100, QUICK_STOP,
        "The controller had an internal error",
        "Report this as a bug, with the fault's recording",
    )
    LOOP_PAUSED = (
        2, 0x6010, QUICK_STOP,
        "The interval between two ticks was too long for the drive watchdog",
        "Run `hallservo doctor`, and give the loop real-time priority and a dedicated CPU core",
    )
    LOOP_OVERLOADED = (
        3, 0x6011, BRAKE,
        "The control loop misses more than 10% of its ticks",
        "Reduce loop.rate_hz or hall.scans_per_tick",
    )
    HOST_LOST = (
        4, 0x6101, BRAKE,
        "The service process exited or stopped responding",
        "Check the log and the board's load, and restart the service if it has exited",
    )

    DRIVE_BUS_DOWN = (
        10, 0x8100, QUICK_STOP,
        "The drive's CAN interface is down or cannot send",
        "Check the adapter, the cable, and `ip -details link`",
    )
    DRIVE_BUS_OFF = (
        11, 0x8141, QUICK_STOP,
        "The drive's CAN interface is bus-off",
        "Check the bit rate, the wiring and both 120 Ω terminators, then restart the interface",
    )
    DRIVE_LOST = (
        12, 0xFF01, QUICK_STOP,
        "The drive does not respond, or has restarted",
        "Check its power, the emergency stop and the CAN cable",
    )
    DRIVE_FAULT = (
        13, 0xFF02, QUICK_STOP,
        "The drive reports a fault",
        "Look up the error code in the drive's manual",
    )
    DRIVE_DISABLED = (
        14, 0xFF03, QUICK_STOP,
        "The drive is not in Operation Enabled",
        "Check its enable input, its motor supply and the emergency stop",
    )
    LIMIT_SWITCH = (
        15, 0x8613, QUICK_STOP,
        "The drive reports a limit switch or an internal limit",
        "Move off the limit switch, and set the software limits inside the switches",
    )

    SCAN_FAILED = (
        20, 0x7300, QUICK_STOP,
        "The Hall sensors' ADCs cannot be read",
        "Check their power and SPI wiring with `hallservo doctor`",
    )
    POSITION_INVALID = (
        21, 0x7320, QUICK_STOP,
        "The Hall readings give no valid position",
        "Check the magnet and the sensor wiring; outside the calibrated range, use `hallservo jog`",
    )
    ENCODER_MISMATCH = (
        22, 0x7321, QUICK_STOP,
        "The Hall position and the encoder disagree",
        "Check the mounting of both, and run `hallservo calibrate --verify`",
    )

    FOLLOWING_ERROR = (
        30, 0x8611, BRAKE,
        "The stage does not follow the position demand",
        "Check for a jam; otherwise run `hallservo tune`, or reduce the acceleration",
    )
    RUNAWAY = (
        31, 0x8500, QUICK_STOP,
        "The stage moves against the motor's force",
        "Check drive.reversed and the motor wiring, and check for an external force",
    )
    OVERSPEED = (
        32, 0x8400, BRAKE,
        "The stage is faster than limits.speed_mm_s allows",
        "Run `hallservo tune`, and check for an external force",
    )
    OVERTRAVEL = (
        33, 0x8612, BRAKE,
        "The stage moved past a software limit",
        "Reset the fault, and move back inside the limits",
    )
    MOTOR_OVERLOAD = (
        34, 0x2350, BRAKE,
        "The rms force exceeded limits.rms_force_n",
        "Check for a jam or a constant load",
    )

    MASTER_LOST = (
        40, 0x8130, BRAKE,
        "Communication with the master timed out",
        "Check the master and its cable; send a heartbeat, or increase master.timeout_s",
    )
    SET_POINTS_LOST = (
        41, 0x8250, BRAKE,
        "The master's cyclic set-points timed out",
        "Send set-points until the path is at rest, and then SYNC or a heartbeat",
    )
    NMT_COMMAND = (
        42, 0x8101, BRAKE,
        "The master stopped or reset this node while it was enabled",
        "Disable the axis before sending NMT stop or reset",
    )
    MASTER_BUS_DOWN = (
        43, 0x8102, BRAKE,
        "The master's CAN interface is down or bus-off",
        "Check the adapter, the bit rate, the wiring and both 120 Ω terminators",
    )

    COLLISION = (
        50, 0xFF20, BRAKE,
        "A collision was detected",
        "Remove the obstacle; after a false alarm, record more varied normal moves and retrain",
    )
    ACCELEROMETER_LOST = (
        51, 0x7303, BRAKE,
        "The accelerometer gives no usable samples",
        "Check its power and SPI wiring; after replacing it, record and train again",
    )

    DRIVE_OFFLINE = (
        64, None, WARN,
        "The drive is not configured yet",
        "Check its power and the CAN cable; the log gives the reason",
    )
    NO_POSITION = (
        65, 0x7320, WARN,
        "There is no valid position, so the axis cannot be enabled",
        "Check the magnet and the sensor wiring; outside the calibrated range, use `hallservo jog`",
    )
    SENSOR_LEFT_OUT = (
        66, 0x7301, WARN,
        "A Hall sensor has failed and is excluded",
        "Repair or replace it, then run `hallservo calibrate`",
    )
    DRIFT = (
        67, 0x7302, WARN,
        "The magnetic field has drifted far from its calibration",
        "Run `hallservo calibrate` before the accuracy degrades",
    )
    TARGET_REFUSED = (
        68, 0x8612, WARN,
        "A target was rejected, because of a limit, too large a step, or a full queue",
        "Keep targets within 0x607D, and start cyclic set-points from the actual position",
    )
    VALUE_REFUSED = (
        69, 0x6320, WARN,
        "A PDO value was out of range, and was rejected",
        "Check the master's values against the EDS",
    )
    PDO_TOO_SHORT = (
        70, 0x8210, WARN,
        "A PDO was shorter than its mapping, and was ignored",
        "Make the master's PDO mapping match this node's",
    )
    MASTER_SILENT = (
        71, 0x8130, WARN,
        "The master's heartbeat timed out while it was not in control",
        "Check the master and its cable",
    )
    STOPPED_BY_MASTER = (
        72, None, WARN,
        "The master stopped a command-line move, by its controlword or by NMT",
        "Check why the master sent the stop, and repeat the command",
    )

    RANGING_UNLEARNED = (
        80, 0xFF30, WARN,
        "The ultrasonic array is not calibrated",
        "Clear the floor, and run `hallservo ultrasonic learn`",
    )
    RANGER_FAULTY = (
        81, 0xFF31, WARN,
        "An ultrasonic sensor gives no usable readings",
        "Identify it with `hallservo ultrasonic show`, and check its wiring and alignment",
    )
    RANGING_FAILED = (
        82, 0xFF32, WARN,
        "The ultrasonic array is not running",
        "Check the log for the cause",
    )

    COLLISION_HEARD = (
        84, 0xFF21, WARN,
        "A possible collision was detected",
        "Check for an obstacle; set collision.reaction to `stop` to stop on a collision",
    )
    COLLISION_LOCATED = (
        85, 0xFF22, WARN,
        "The axis of the collision has been identified",
        "Read it from this EMCY message, or from object 0x2200",
    )
    ACCELEROMETER_SILENT = (
        86, 0x7304, WARN,
        "Collision detection is inactive, because there are no usable samples",
        "Check the accelerometer's power and SPI wiring",
    )
    SPEED_UNFAMILIAR = (
        87, 0xFF23, WARN,
        "Rubbing detection is inactive, because the speed is outside the training range",
        "Record normal motion at this speed, and train again",
    )
    VIBRATION_BASELINE_CHANGED = (
        88, 0xFF24, WARN,
        "The vibration level differs from the collision model's by 3 dB or more, and is tracked",
        "Check for rubbing and a loose accelerometer; if the change is normal, train again",
    )
    # fmt: on


FAULTS_BY_CODE = {fault.code: fault for fault in Fault}


def decode_warnings(mask: int) -> list[Fault]:
    return [fault for fault in Fault if fault.warning_bit & mask]
