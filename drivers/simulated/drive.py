"""Frame-level model of a CiA 402 drive that applies force to the stage."""

from collections.abc import Collection

from drivers.canopen_stack import cia402, communication, frames, pdo
from drivers.canopen_stack.cia402 import PowerState
from drivers.canopen_stack.frames import CanFrame, NmtCommand
from drivers.canopen_stack.node import CanopenNode
from drivers.canopen_stack.object_dictionary import AbortCode, ObjectAccessError
from drivers.canopen_stack.objects import OdValue, make_key
from drivers.cia402_drive.device_description import DeviceDescription
from drivers.cia402_drive.vendor_quirks import COPLEY, get_vendor_quirks
from drivers.simulated.can_bus import SimulatedCanBus
from drivers.simulated.clock import SimulatedClock
from drivers.simulated.drive_dictionary import build_simulated_objects
from drivers.simulated.drive_motor import SERVO_PERIOD_NS, SimulatedMotor
from drivers.simulated.drive_settings import SimulatedDriveSettings
from drivers.simulated.physics import MotorLoad

_BOOT_NS = 30_000_000
_SDO_DELAY_NS = 150_000
# Quick stop options up to this one end with the drive disabled; the others hold.
_LAST_DISABLING_OPTION = 4


class _CopleyPdos(pdo.PdoService):
    def check_cob_id(self, can_id: int) -> None:
        """Accept reserved identifiers, as an Accelnet does: Copley's library uses 0x180."""


class SimulatedDrive:
    def __init__(
        self,
        settings: SimulatedDriveSettings,
        node_id: int,
        period_ns: int,
        stage: MotorLoad,
        bus: SimulatedCanBus,
        clock: SimulatedClock,
        description: DeviceDescription | None = None,
    ) -> None:
        """`description` is the parsed `settings.eds`, whose objects replace the personality's."""
        self.node = CanopenNode(node_id, build_simulated_objects(settings, description), self)
        self.state = PowerState.NOT_READY
        self.watchdog_expired_ns: int | None = None
        # Faults to inject.
        self.injected_aborts: dict[int, AbortCode] = {}
        self.sdo_delay_ns = _SDO_DELAY_NS
        self.skips_quick_stop = False
        self.limit_switch = False
        self._stage = stage
        self._bus = bus
        self._clock = clock
        self._powered = False
        self._boot_ns: int | None = None
        self._controlword = self._next_sync_ns = 0
        self._padding = bytes(4)
        self._dictionary = self.node.dictionary
        self._is_copley = self._dictionary[communication.VENDOR_ID] == COPLEY
        if self._is_copley:
            self.node.pdos = _CopleyPdos(self._dictionary)
        self._quirks = get_vendor_quirks(self._dictionary[communication.VENDOR_ID])
        self._motor = SimulatedMotor(settings, self._dictionary, period_ns, stage, clock)
        self._dictionary.set_default(cia402.RATED_TORQUE, round(1e3 * settings.rated_force_n))
        readers = {
            cia402.STATUSWORD: self._get_statusword,
            cia402.POSITION: self._get_encoder_counts,
            cia402.MODE_DISPLAY: lambda: self._dictionary[cia402.MODE],
        }
        self._dictionary.register_readers(readers)
        bus.listeners.append(self._receive_frame)
        self._boot_node()
        if settings.faulted_at_start:
            self.state = PowerState.FAULT
        self._run_servo_cycle()

    @property
    def settings(self) -> SimulatedDriveSettings:
        """A test may replace the settings at run time, to rewire the motor or the encoder."""
        return self._motor.settings

    @settings.setter
    def settings(self, settings: SimulatedDriveSettings) -> None:
        self._motor.settings = settings

    def disconnect_power(self) -> None:
        self._powered, self._boot_ns = False, None
        self._enter_state(PowerState.NOT_READY)

    def connect_power(self) -> None:
        self._boot_ns = self._clock.time_ns + _BOOT_NS

    def trigger_fault(self, code: int, brake: bool = False) -> None:
        brakes = brake and self.state in cia402.POWERED_STATES
        self._enter_state(PowerState.FAULT_REACTION_ACTIVE if brakes else PowerState.FAULT)
        self._dictionary[cia402.ERROR_CODE] = code
        self.node.send_emcy(code, 1)

    def check_write(self, entry_key: int, value: OdValue) -> None:
        if entry_key in self.injected_aborts:
            raise ObjectAccessError(self.injected_aborts[entry_key])
        if entry_key == cia402.MODE and value and not self._is_mode_supported(value):
            raise ObjectAccessError(AbortCode.INVALID_VALUE)

    def handle_rejected_write(self, entry_key: int, abort: ObjectAccessError, by_pdo: bool) -> None:
        """Do nothing: a drive does not report an invalid value in a PDO."""

    def handle_write(self, keys: Collection[int], by_pdo: bool) -> None:
        if cia402.CONTROLWORD in keys:
            self._handle_controlword(self._dictionary[cia402.CONTROLWORD])
        if self.state is PowerState.OPERATION_ENABLED:
            self._motor.latch_target()

    def handle_nmt_command(self, command: NmtCommand) -> None:
        if command == NmtCommand.RESET_NODE:
            self.node.drain_outbox()
            self.disconnect_power()
            self.connect_power()
        elif command == NmtCommand.RESET_COMMUNICATION and self.state in cia402.POWERED_STATES:
            self.handle_communication_error(communication.MASTER_LOST)

    def handle_communication_error(self, emcy_code: int) -> None:
        if emcy_code != communication.MASTER_LOST:
            self.node.send_emcy(emcy_code, 0x11)
        elif self._should_fault_on_timeout():
            self.watchdog_expired_ns = self._clock.time_ns
            self.trigger_fault(emcy_code, brake=self.settings.deadman_action == "brake")

    def store_parameters(self, values: dict[int, OdValue]) -> None:
        finish_ns = self._clock.time_ns + _BOOT_NS
        self._clock.schedule_at(finish_ns, lambda: self.node.finish_store(True))

    def _is_mode_supported(self, mode: int) -> bool:
        return mode > 0 and bool(self._dictionary[cia402.SUPPORTED_MODES] >> mode - 1 & 1)

    def _should_fault_on_timeout(self) -> bool:
        """An EDS does not specify the reaction of a drive without 0x6007. This model faults."""
        reaction_key = cia402.ABORT_CONNECTION_OPTION
        has_reaction_entry = reaction_key in self._dictionary.entries
        always_faults = self._quirks.faults_on_timeout or not has_reaction_entry
        return always_faults or bool(self._dictionary[reaction_key])

    def _boot_node(self) -> None:
        self._powered, self._boot_ns, self._controlword = True, None, 0
        self.state = PowerState.SWITCH_ON_DISABLED
        self.node.boot_up()

    def _get_statusword(self) -> int:
        word = self.state | cia402.VOLTAGE_ENABLED | cia402.REMOTE
        word |= cia402.INTERNAL_LIMIT * self.limit_switch
        if self._is_copley:
            word |= cia402.TARGET_REACHED | 0x20 * (self.state is PowerState.SWITCH_ON_DISABLED)
        return word

    def _get_encoder_counts(self) -> int:
        travel_um = 1e3 * (self._stage.motor_mm - self.settings.encoder_zero_mm)
        return (round(travel_um / self.settings.encoder_um_per_count) + 2**31) % 2**32 - 2**31

    def _handle_controlword(self, word: int) -> None:
        rising_bits, self._controlword = word & ~self._controlword, word
        state = self.state
        if state is PowerState.FAULT and rising_bits & cia402.FAULT_RESET:
            self.node.send_emcy(0, 0)
            self._enter_state(PowerState.SWITCH_ON_DISABLED)
            return
        # A real Accelnet goes straight to Operation Enabled, skipping the intermediate states.
        if self._is_copley and state is PowerState.SWITCH_ON_DISABLED and word & 0x8F == 0x0F:
            state = PowerState.SWITCHED_ON
        state = cia402.compute_next_state(state, word)
        if state is PowerState.QUICK_STOP_ACTIVE and self.skips_quick_stop:
            state = PowerState.SWITCH_ON_DISABLED
        self._enter_state(state)

    def _enter_state(self, state: PowerState) -> None:
        if state is not self.state:
            self.state = state
            self._motor.disable_output()

    def _update_braking(self) -> None:
        if not self._motor.apply_braking():
            return
        if self.state is PowerState.FAULT_REACTION_ACTIVE:
            self._enter_state(PowerState.FAULT)
        elif self._dictionary[cia402.QUICK_STOP_OPTION] <= _LAST_DISABLING_OPTION:
            self._enter_state(PowerState.SWITCH_ON_DISABLED)

    def _run_servo_cycle(self) -> None:
        now_ns = self._clock.time_ns
        self._clock.schedule_at(now_ns + SERVO_PERIOD_NS, self._run_servo_cycle)
        if self._boot_ns is not None and now_ns >= self._boot_ns:
            self._boot_node()
        if not self._powered:
            return
        if self.state in (PowerState.QUICK_STOP_ACTIVE, PowerState.FAULT_REACTION_ACTIVE):
            self._update_braking()
        elif self.state is PowerState.OPERATION_ENABLED:
            self._motor.run_velocity_loop()
        if (
            self._dictionary[communication.SYNC_ID] & communication.PRODUCES_SYNC
            and now_ns >= self._next_sync_ns
        ):
            self._next_sync_ns = now_ns + 1000 * (
                self._dictionary[communication.SYNC_PERIOD_US] or 10_000
            )
            self._bus.send_frame((frames.SYNC, b""), self._receive_frame)
        self.node.poll_timers(now_ns)
        self._flush_frames()

    def _receive_frame(self, frame: CanFrame) -> None:
        guard_request = frame[0] == frames.REMOTE | frames.HEARTBEAT + self.node.node_id
        if self._powered and (
            communication.GUARD_TIME_MS in self._dictionary.entries or not guard_request
        ):
            self.node.receive_frame(frame, self._clock.time_ns)
            self._flush_frames()

    def _flush_frames(self) -> None:
        for frame in self.node.drain_outbox():
            if frame[0] == frames.SDO_REPLY + self.node.node_id:
                self._schedule_sdo_reply(frame)
            else:
                self._bus.send_frame(frame, self._receive_frame)

    def _schedule_sdo_reply(self, frame: CanFrame) -> None:
        can_id, data = frame
        index = data[1] | data[2] << 8
        is_mapping = make_key(index) in pdo.PARAMETER_KEYS and index & pdo.MAPPING_OFFSET
        if self._is_copley and data[0] & 0xF3 == 0x43 and not is_mapping:
            # An Accelnet pads a short expedited upload with the bytes of its previous reply,
            # except for a PDO mapping's entry count.
            size = 4 - (data[0] >> 2 & 3)
            self._padding = data[4 : 4 + size] + self._padding[size:]
            data = data[:4] + self._padding
        else:
            self._padding = data[4:]

        def send_reply() -> None:
            self._bus.send_frame((can_id, data), self._receive_frame)

        self._clock.schedule_at(self._clock.time_ns + self.sdo_delay_ns, send_reply)
