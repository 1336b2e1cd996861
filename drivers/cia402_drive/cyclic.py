"""The frames exchanged with the drive in each tick: command, feedback, SYNC and heartbeat."""

import struct
from dataclasses import dataclass

from drivers.canopen_stack import cia402, frames
from drivers.canopen_stack.cia402 import PowerState
from drivers.canopen_stack.frames import CanFrame, NmtState, compute_frame_bits
from drivers.canopen_stack.objects import STRUCT_FORMATS
from drivers.cia402_drive.modes import DriveMode
from drivers.cia402_drive.objects import STANDARD_ENTRIES
from drivers.cia402_drive.pdo_plan import COMMAND_IDS, PdoPlan
from drivers.cia402_drive.settings import DriveSettings
from drivers.cia402_drive.signals import DriveCommand, DriveFeedback
from drivers.cia402_drive.virtual_mass import SPEED_HEADROOM, VirtualMass

HEARTBEATS_PER_WATCHDOG_TIMEOUT = 3
_DEFAULT_WATCHDOG_TIMEOUT_NS = 12_000_000
# A USB adapter or a busy shared bus may delay the first feedback PDO.
_FIRST_FEEDBACK_TIMEOUT_NS = 100_000_000
# Maximum SDO replies relayed per request from the service, so that a flood cannot fill the pipe.
_REPLIES_PER_REQUEST = 4


@dataclass(frozen=True, slots=True)
class DriveLink:
    """The result of configuring the drive: everything that the cyclic exchange needs."""

    mode: DriveMode
    rated_force_n: float | None
    """Always known in a torque mode."""
    speed_mm_s: float
    max_target: int
    command_pdos: tuple[PdoPlan, ...]
    """In transmission order."""
    feedback_pdo: PdoPlan
    uses_node_guarding: bool
    """Whether the drive watchdog uses node guarding instead of a heartbeat consumer."""
    feedback_trigger: CanFrame | None
    """SYNC, a remote request, or None where the drive sends on its own timer."""


def compute_watchdog_timeout_ns(settings: DriveSettings, period_ns: int) -> int:
    """Return the drive watchdog's timeout: three intervals, each a whole number of milliseconds."""
    timeout_s = settings.deadman_s
    requested_ns = _DEFAULT_WATCHDOG_TIMEOUT_NS if timeout_s is None else timeout_s * 1e9
    requested_interval_ms = round(requested_ns) // HEARTBEATS_PER_WATCHDOG_TIMEOUT // 1_000_000
    min_interval_ms = -(-period_ns // 1_000_000)
    interval_ms = max(requested_interval_ms, min_interval_ms)
    return interval_ms * 1_000_000 * HEARTBEATS_PER_WATCHDOG_TIMEOUT


def compute_heartbeat_interval_ns(settings: DriveSettings, period_ns: int) -> int:
    """Return the interval between heartbeats or guard requests, rounded down to whole ticks."""
    timeout_ns = compute_watchdog_timeout_ns(settings, period_ns)
    return timeout_ns // HEARTBEATS_PER_WATCHDOG_TIMEOUT // period_ns * period_ns


def compute_nominal_cycle_bits() -> int:
    """Return the bits of a nominal tick: trigger, torque command, and statusword with position."""
    return compute_frame_bits(0) + compute_frame_bits(4) + compute_frame_bits(6)


def get_drive_can_ids(settings: DriveSettings) -> set[int]:
    """Return the CAN identifiers of the drive's EMCY, feedback PDO and command PDOs."""
    return {base + settings.node_id for base in (frames.EMCY, frames.TPDO1, *COMMAND_IDS)}


class CyclicDrive:
    def __init__(self, settings: DriveSettings, period_ns: int) -> None:
        self.boot_count = 0
        self.sdo_replies: list[CanFrame] = []
        self._settings = settings
        self._period_ns = period_ns
        self._timeout_ns = compute_watchdog_timeout_ns(settings, period_ns)
        self._heartbeat_interval_ns = compute_heartbeat_interval_ns(settings, period_ns)
        self._link: DriveLink | None = None
        self._relay_queue: list[CanFrame] = []
        self._reply_budget = 0
        self._feedback = DriveFeedback()
        self._feedback_received = self._watchdog_armed = self._timed_out = False
        self._feedback_deadline_ns = self._next_heartbeat_ns = self._sent_ns = 0
        self._encoder_counts = self._feedback_size = self._statusword_offset = 0
        self._rounding_residual = 0.0
        self._position_offset: int | None = None
        self._command_layouts: list[tuple[int, struct.Struct, tuple[int, ...]]] = []
        self._virtual_mass: VirtualMass | None = None

    def attach_link(self, link: DriveLink | None, now_ns: int) -> None:
        """Start the cyclic frames, or stop them if `link` is None."""
        self._link = link
        self._feedback = DriveFeedback(emcy_code=self._feedback.emcy_code)
        self._feedback_received = self._watchdog_armed = self._timed_out = False
        self._feedback_deadline_ns = now_ns + _FIRST_FEEDBACK_TIMEOUT_NS
        self._next_heartbeat_ns = now_ns
        if link is not None:
            self._build_pdo_layouts(link)

    def relay_frame(self, frame: CanFrame) -> None:
        """Queue a frame from the service, to be sent after this tick's cyclic frames."""
        self._relay_queue.append(frame)
        self._reply_budget = _REPLIES_PER_REQUEST

    def read_feedback(
        self, received: list[CanFrame], now_ns: int
    ) -> tuple[DriveFeedback, list[CanFrame]]:
        """Return the drive's feedback, and the received frames that are not from the drive."""
        other_frames = []
        for frame in received:
            function_id, data = frame[0] - self._settings.node_id, frame[1]
            if function_id == frames.TPDO1:
                self._handle_feedback_pdo(data, now_ns)
            elif function_id == frames.HEARTBEAT:
                self._handle_nmt_state(data, now_ns)
            elif function_id == frames.EMCY:
                self._handle_emcy(data)
            elif function_id != frames.SDO_REPLY:
                other_frames.append(frame)
            elif self._reply_budget:
                self._reply_budget -= 1
                self.sdo_replies.append(frame)
        # The drive may have rebooted during a timeout, so this latches until it is reconfigured.
        self._timed_out |= now_ns > self._feedback_deadline_ns
        online = self._feedback_received and self._watchdog_armed and not self._timed_out
        if online != self._feedback.online:
            self._feedback = self._feedback._replace(online=online)
        return self._feedback, other_frames

    def build_frames(self, command: DriveCommand, now_ns: int, sent_ns: int) -> list[CanFrame]:
        """Return this tick's frames. `sent_ns` is their transmission time."""
        link = self._link
        outgoing: list[CanFrame] = []
        if link is not None:
            values = self._compute_command_values(link, command)
            for can_id, layout, keys in self._command_layouts:
                outgoing.append((can_id, layout.pack(*[values[entry_key] for entry_key in keys])))
            if link.feedback_trigger:
                outgoing.append(link.feedback_trigger)
            self._sent_ns = sent_ns
            if now_ns >= self._next_heartbeat_ns:
                self._next_heartbeat_ns = now_ns + self._heartbeat_interval_ns
                outgoing.append(self._build_watchdog_frame(link))
        if self._relay_queue:
            outgoing += self._relay_queue
            self._relay_queue.clear()
        return outgoing

    def _build_pdo_layouts(self, link: DriveLink) -> None:
        settings, feedback = self._settings, link.feedback_pdo
        self._command_layouts = []
        for plan in link.command_pdos:
            data_types = [STANDARD_ENTRIES[entry_key].data_type for entry_key in plan.keys]
            formats = "".join([STRUCT_FORMATS[data_type] for data_type in data_types])
            self._command_layouts.append((plan.can_id, struct.Struct("<" + formats), plan.keys))
        self._feedback_size = feedback.size
        self._statusword_offset = feedback.get_byte_offset(cia402.STATUSWORD)
        has_position = cia402.POSITION in feedback.keys
        self._position_offset = feedback.get_byte_offset(cia402.POSITION) if has_position else None
        self._virtual_mass = None
        if link.mode.is_velocity_mode:
            target_limit_mm_s = 1e-3 * link.max_target * (settings.velocity_um_s_per_unit or 0)
            max_speed_mm_s = min(SPEED_HEADROOM * link.speed_mm_s, target_limit_mm_s)
            self._virtual_mass = VirtualMass(settings, self._period_ns, max_speed_mm_s)

    def _compute_command_values(self, link: DriveLink, command: DriveCommand) -> dict[int, int]:
        controlword, mode, target = command.controlword, link.mode, 0.0
        force_n = -command.force_n if self._settings.reversed else command.force_n
        enabling = controlword == cia402.ENABLE_OPERATION
        statusword = self._feedback.statusword
        if self._virtual_mass is None:
            target = 1000 * force_n / link.rated_force_n if link.rated_force_n else 0.0
        elif enabling and cia402.decode_power_state(statusword) is PowerState.OPERATION_ENABLED:
            target = self._virtual_mass.integrate_force(force_n)
        else:
            self._virtual_mass.reset_velocity()
        quantised_target = self._quantise_target(target)
        return {
            cia402.CONTROLWORD: controlword | mode.enable_bits if enabling else controlword,
            mode.target_key: max(-link.max_target, min(link.max_target, quantised_target)),
            cia402.MODE: mode.number,
        }

    def _quantise_target(self, target: float) -> int:
        """Round with error feedback, because one unit moves a light stage by micrometres."""
        compensated = target + self._rounding_residual if target else 0.0
        self._rounding_residual = compensated - round(compensated)
        return round(compensated)

    def _build_watchdog_frame(self, link: DriveLink) -> CanFrame:
        if link.uses_node_guarding:
            return frames.REMOTE | frames.HEARTBEAT + self._settings.node_id, b"\0"
        self._watchdog_armed = True
        can_id = frames.HEARTBEAT + self._settings.heartbeat_producer_id
        return can_id, bytes([NmtState.OPERATIONAL])

    def _handle_feedback_pdo(self, data: bytes, now_ns: int) -> None:
        link, previous = self._link, self._feedback
        if link is None or len(data) != self._feedback_size:
            return
        encoder_mm, scale = None, self._settings.encoder_um_per_count
        if (offset := self._position_offset) is not None and scale is not None:
            counts = int.from_bytes(data[offset : offset + 4], "little", signed=True)
            if self._feedback_received:
                # Unwrap: the zero is arbitrary, so the 32-bit counter may wrap within the stroke.
                self._encoder_counts += (counts - self._encoder_counts + 2**31) % 2**32 - 2**31
            else:
                self._encoder_counts = counts
            um_per_count = -scale if self._settings.encoder_reversed else scale
            encoder_mm = self._encoder_counts * um_per_count * 1e-3
        statusword = data[self._statusword_offset] | data[self._statusword_offset + 1] << 8
        self._feedback = DriveFeedback(
            previous.online, statusword, encoder_mm, self._sent_ns, previous.emcy_code
        )
        self._feedback_received = True
        self._feedback_deadline_ns = now_ns + self._timeout_ns

    def _handle_nmt_state(self, data: bytes, now_ns: int) -> None:
        if data == bytes([NmtState.BOOTING]):
            self.boot_count += 1
            self._feedback = DriveFeedback()
            self.attach_link(None, now_ns)
        elif self._link is not None and self._link.uses_node_guarding:
            self._watchdog_armed = True

    def _handle_emcy(self, data: bytes) -> None:
        if len(data) == 8:
            self._feedback = self._feedback._replace(emcy_code=data[0] | data[1] << 8)
