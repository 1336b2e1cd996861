"""Configures a drive by SDO according to its DrivePlan. It never enables the motor."""

import math
from collections.abc import Iterable
from contextlib import suppress

from drivers.canopen_stack import cia402, communication, frames, pdo
from drivers.canopen_stack.frames import CanFrame, NmtCommand
from drivers.canopen_stack.objects import make_key
from drivers.cia402_drive.cyclic import (
    HEARTBEATS_PER_WATCHDOG_TIMEOUT,
    DriveLink,
    compute_watchdog_timeout_ns,
)
from drivers.cia402_drive.device_description import get_integer_range
from drivers.cia402_drive.modes import DriveMode
from drivers.cia402_drive.object_source import LiveObjectSource
from drivers.cia402_drive.objects import TORQUE_OFFSET, VELOCITY_OFFSET
from drivers.cia402_drive.pdo_plan import EVERY_SYNC, ON_VENDOR_EVENT, PdoPlan, iter_pdo_indices
from drivers.cia402_drive.plan import (
    CONSUMER_HEARTBEAT_ENTRY,
    NO_WATCHDOG_MESSAGE,
    NO_WATCHDOG_REACTION_MESSAGE,
    DrivePlan,
    DriveRequirements,
    WatchdogProtocol,
    plan_drive,
)
from drivers.cia402_drive.sdo_client import DriveSdoClient, SdoAbortError
from drivers.cia402_drive.settings import DriveSettings
from drivers.errors import DeviceError

_FAULT_ON_LOST_CONNECTION = 1
_QUICK_RAMP_THEN_DISABLE = 2
_MAX_MODE_READS = 20
# Many drives store an unsigned ramp in a signed 32-bit variable.
_MAX_RAMP = 2**31 - 1


def encode_interpolation_period(period_ns: int) -> tuple[int, int]:
    """Return 0x60C2's value and exponent: the coarsest exact unit, or else the finest unit."""
    candidates = [(period_ns / 10 ** (9 + exponent), exponent) for exponent in range(-3, -7, -1)]
    candidates = [(value, exponent) for value, exponent in candidates if value <= 0xFF]
    value, exponent = next((pair for pair in candidates if pair[0].is_integer()), candidates[-1])
    return round(value), exponent


class DriveConfigurator:
    def __init__(
        self, client: DriveSdoClient, settings: DriveSettings, requirements: DriveRequirements
    ) -> None:
        self._client = client
        self._source = LiveObjectSource(client)
        self._settings = settings
        self._requirements = requirements
        self._written_values: dict[int, int] = {}
        self.report: dict[str, int | str] = {}
        """Log fields: the mode, the ramps, and the reactions to a quick stop and a timeout."""
        self.notes: list[str] = []

    def configure_drive(self) -> DriveLink:
        client = self._client
        # This comes first, because a stopped node answers no SDO.
        client.send_nmt_command(NmtCommand.ENTER_PRE_OPERATIONAL)
        # Disable it even if it proves incompatible: it may be enabled with a stale target.
        if self._source.is_writable(cia402.CONTROLWORD):
            client.write_integer(cia402.CONTROLWORD, cia402.DISABLE_VOLTAGE)
        plan = plan_drive(self._source, self._settings, self._requirements)
        if error_message := plan.format_error(client.name):
            raise DeviceError(f"{error_message} Run `hallservo probe` for details.")
        assert plan.feedback_pdo, "a plan without a feedback PDO has an incompatibility"
        self.notes = plan.notes
        self._write_entry(plan.modes[0].target_key, 0)
        for entry_key, value in plan.quirks.required_writes.items():
            self._write_entry(entry_key, value)
        mode = self._select_mode(plan)
        # A cyclic mode adds these to the target, and another controller may have left them set.
        for offset_key in (VELOCITY_OFFSET, TORQUE_OFFSET):
            if mode.cyclic and self._source.get_value(offset_key):
                self._write_entry(offset_key, 0)
        self._set_ramps(plan, mode)
        self._set_fault_reactions(plan)
        trigger = self._map_pdos(plan, plan.feedback_pdo, mode)
        uses_node_guarding = self._arm_watchdog(plan) is WatchdogProtocol.GUARDING
        self._verify_writes()
        client.send_nmt_command(NmtCommand.START)
        low, high = self._get_limits(mode.target_key)
        return DriveLink(
            mode=mode,
            rated_force_n=plan.rated_force_n,
            speed_mm_s=self._requirements.speed_mm_s,
            max_target=min(-low, high) if low < 0 < high else high,
            command_pdos=tuple(plan.command_pdos),
            feedback_pdo=plan.feedback_pdo,
            uses_node_guarding=uses_node_guarding,
            feedback_trigger=trigger,
        )

    def _write_entry(self, entry_key: int, value: int) -> None:
        self._client.write_integer(entry_key, value)
        self._written_values[entry_key] = value

    def _write_first_accepted(self, entry_key: int, values: Iterable[int]) -> None:
        """Try `values` in order. If the drive rejects them all, raise the first abort."""
        errors = []
        for value in values:
            try:
                return self._write_entry(entry_key, value)
            except SdoAbortError as error:
                errors.append(error)
        raise errors[0]

    def _try_write(self, entry_key: int, value: int) -> bool:
        """Write an optional object, and return whether the drive accepted the value."""
        try:
            self._write_entry(entry_key, value)
        except SdoAbortError:
            return False
        return True

    def _get_limits(self, entry_key: int) -> tuple[int, int]:
        entry = self._client.description.entries[entry_key]
        low, high = get_integer_range(entry)
        min_value = low if entry.min_value is None else entry.min_value
        return int(min_value), int(entry.max_value or high)

    def _write_clamped(self, entry_key: int, requested: int) -> int | None:
        """Write a ramp as close to `requested` as the drive allows. Return the value read back."""
        name = self._client.describe_entry(entry_key)
        self.report[name] = "not settable"
        if not self._source.is_writable(entry_key):
            return None
        value = min(requested, self._get_limits(entry_key)[1])
        # Without an EDS, only SDO aborts reveal the upper limit.
        while not self._try_write(entry_key, value) and value > 0xFFFF:
            value //= 4
        # Some drives round or clamp the value without an abort, so exclude it from verification.
        self._written_values.pop(entry_key, None)
        with suppress(SdoAbortError):
            self.report[name] = actual = self._client.read_integer(entry_key)
            return actual
        return None

    def _select_mode(self, plan: DrivePlan) -> DriveMode:
        client = self._client
        self._write_first_accepted(cia402.MODE, [mode.number for mode in plan.modes])
        mode = next(mode for mode in plan.modes if mode.number == self._written_values[cia402.MODE])
        display_key = (
            cia402.MODE_DISPLAY if self._source.has_entry(cia402.MODE_DISPLAY) else cia402.MODE
        )
        if not any(client.read_integer(display_key) == mode.number for _ in range(_MAX_MODE_READS)):
            raise DeviceError(
                f"{client.name} does not enter {mode.name.replace('_', ' ')} mode: 0x6061 does "
                f"not follow 0x6060 = {mode.number}. Allow that mode in the vendor's tool, or "
                "choose another with drive.mode."
            )
        self.report["mode"] = mode.label
        return mode

    def _set_ramps(self, plan: DrivePlan, mode: DriveMode) -> None:
        for entry_key in mode.ramp_time_keys:
            self._try_write(entry_key, 1)
        for entry_key in mode.ramp_keys:
            unlimited = plan.quirks.unlimited_slope if entry_key == cia402.TORQUE_SLOPE else None
            actual = self._write_clamped(entry_key, _MAX_RAMP if unlimited is None else unlimited)
            if actual is None or actual == unlimited:
                continue
            if self._is_ramp_too_slow(plan, mode, actual):
                self.notes.append(
                    f"The drive limits {self._client.describe_entry(entry_key)} to {actual}, which "
                    "may be too slow for the control loop. Raise it in the vendor's tool, or lower "
                    "the limits."
                )
        if mode.cyclic:
            self._set_interpolation_period()

    def _set_interpolation_period(self) -> None:
        value, exponent = encode_interpolation_period(self._requirements.period_ns)
        exponent_accepted = self._try_write(cia402.PERIOD_EXPONENT, exponent)
        accepted = exponent_accepted and self._try_write(cia402.PERIOD_VALUE, value)
        self.report["0x60C2 (period)"] = f"{value}e{exponent} s" if accepted else "not settable"

    def _is_ramp_too_slow(self, plan: DrivePlan, mode: DriveMode, ramp: int) -> bool:
        requirements = self._requirements
        if mode.is_velocity_mode:
            unit_mm_s = 1e-3 * (self._settings.velocity_um_s_per_unit or 0)
            ramp_mm_s2 = ramp * plan.quirks.velocity_units_per_ramp_unit * unit_mm_s
            return ramp_mm_s2 < requirements.stop_mm_s2
        step_n = 1e-3 * ramp * (plan.rated_force_n or 0) * requirements.period_ns * 1e-9
        return step_n < requirements.force_n

    def _set_fault_reactions(self, plan: DrivePlan) -> None:
        client, source, quirks = self._client, self._source, plan.quirks
        requested = {
            cia402.ABORT_CONNECTION_OPTION: _FAULT_ON_LOST_CONNECTION,
            cia402.QUICK_STOP_OPTION: _QUICK_RAMP_THEN_DISABLE,
        }
        if plan.force_limit_key and plan.rated_force_n:
            permille = math.ceil(1000 * self._requirements.force_n / plan.rated_force_n)
            _, max_permille = self._get_limits(plan.force_limit_key)
            requested[plan.force_limit_key] = min(permille, max_permille)
        for entry_key, value in requested.items():
            accepted = self._try_write(entry_key, value)
            self.report[client.describe_entry(entry_key)] = value if accepted else "not settable"
        reaction_key = cia402.ABORT_CONNECTION_OPTION
        has_reaction = quirks.faults_on_timeout or reaction_key in self._written_values
        if not has_reaction and source.get_value(reaction_key) == 0:
            raise DeviceError(f"{client.name} cannot be used: {NO_WATCHDOG_REACTION_MESSAGE}.")
        if scale := self._settings.encoder_um_per_count:
            counts_s2 = 1e3 * self._requirements.stop_mm_s2 / abs(scale)
            units = math.ceil(counts_s2 / quirks.counts_per_acceleration_unit)
            self._write_clamped(cia402.QUICK_STOP_DECELERATION, units)
        for entry_key in quirks.logged_keys:
            if (actual := source.get_value(entry_key)) is not None:
                self.report[client.describe_entry(entry_key)] = actual

    def _map_pdos(self, plan: DrivePlan, feedback: PdoPlan, mode: DriveMode) -> CanFrame | None:
        """Configure the PDOs. Return the frame that triggers the feedback PDO, if it needs one."""
        source, period_ns = self._source, self._requirements.period_ns
        # Two producers of SYNC would corrupt each other's cycle.
        self._try_write(communication.SYNC_ID, frames.SYNC)
        for direction in (pdo.RPDO_BASE_INDEX, pdo.TPDO_BASE_INDEX):
            for index in iter_pdo_indices(source, direction):
                cob_id_key = make_key(index, pdo.COB_ID)
                cob_id = source.get_value(cob_id_key) or 0
                if source.is_writable(cob_id_key) and not cob_id & pdo.DISABLED:
                    self._write_entry(cob_id_key, cob_id | pdo.DISABLED)
        # Outside a cyclic mode, waiting for a SYNC would only add delay.
        transmission_types = [pdo.ON_EVENT, ON_VENDOR_EVENT]
        if not self._requirements.shared_bus:
            transmission_types.insert(0 if mode.cyclic else len(transmission_types), EVERY_SYNC)
        for command in plan.command_pdos:
            self._configure_pdo(command, transmission_types)
        if not self._requirements.shared_bus:
            self._configure_pdo(feedback, [EVERY_SYNC])
            return frames.SYNC, b""
        # On a shared bus the master produces SYNC, which may be slow or absent.
        timers = {pdo.INHIBIT_100US: period_ns // 100_000, pdo.TIMER_MS: max(period_ns // 10**6, 1)}
        if plan.uses_event_timer and all(
            self._try_write(make_key(feedback.index, subindex), value)
            for subindex, value in timers.items()
        ):
            self._configure_pdo(feedback, transmission_types)
            return None
        self._configure_pdo(feedback, [pdo.ON_REQUEST])
        return frames.REMOTE | feedback.can_id, bytes(feedback.size)

    def _configure_pdo(self, plan: PdoPlan, transmission_types: list[int]) -> None:
        source = self._source
        cob_id_key = make_key(plan.index, pdo.COB_ID)
        transmission_key = make_key(plan.index, pdo.TRANSMISSION_TYPE)
        if source.is_writable(transmission_key):
            self._write_first_accepted(transmission_key, transmission_types)
        if not plan.fixed:
            self._remap_pdo(plan)
        if source.is_writable(cob_id_key):
            # A drive without remote request support may reject a write that clears NO_RTR.
            no_rtr_bit = (source.get_value(cob_id_key) or 0) & pdo.NO_RTR
            self._write_entry(cob_id_key, plan.can_id | no_rtr_bit)

    def _remap_pdo(self, plan: PdoPlan) -> None:
        mapping_index = plan.index + pdo.MAPPING_OFFSET
        try:
            self._write_entry(make_key(mapping_index), 0)
            for subindex, word in enumerate(plan.mapping_words, 1):
                self._write_entry(make_key(mapping_index, subindex), word)
            self._write_entry(make_key(mapping_index), len(plan.mapping_words))
        except SdoAbortError as error:
            if not self._client.description.is_generic:
                raise
            raise DeviceError(f"{error} If its PDOs are fixed, set drive.eds.") from None

    def _arm_watchdog(self, plan: DrivePlan) -> WatchdogProtocol:
        timeout_ns = compute_watchdog_timeout_ns(self._settings, self._requirements.period_ns)
        timeout_ms = timeout_ns // 1_000_000
        errors = []
        for protocol in plan.watchdog_protocols:
            try:
                self._write_watchdog_entries(protocol, timeout_ms)
            except SdoAbortError as error:
                errors.append(str(error))
            else:
                self.report["watchdog"] = f"{protocol}, {timeout_ms} ms"
                return protocol
        raise DeviceError(
            f"{self._client.name} cannot be used: {NO_WATCHDOG_MESSAGE}. {' '.join(errors)}"
        )

    def _write_watchdog_entries(self, protocol: WatchdogProtocol, timeout_ms: int) -> None:
        if protocol is WatchdogProtocol.HEARTBEAT:
            producer_id = self._settings.heartbeat_producer_id
            self._write_entry(CONSUMER_HEARTBEAT_ENTRY, producer_id << 16 | timeout_ms)
            return
        # A node that produces heartbeats ignores guarding.
        if self._source.get_value(communication.HEARTBEAT_MS):
            self._write_entry(communication.HEARTBEAT_MS, 0)
        guard_time_ms = timeout_ms // HEARTBEATS_PER_WATCHDOG_TIMEOUT
        self._write_entry(communication.GUARD_TIME_MS, guard_time_ms)
        self._write_entry(communication.LIFE_TIME_FACTOR, HEARTBEATS_PER_WATCHDOG_TIMEOUT)

    def _verify_writes(self) -> None:
        for entry_key, value in self._written_values.items():
            try:
                actual = self._client.read_integer(entry_key)
            except SdoAbortError as error:
                if error.unreadable:
                    continue
                raise
            # Some drives always read back a COB-ID with NO_RTR set.
            is_cob_id = entry_key in pdo.PARAMETER_KEYS and not entry_key >> 8 & pdo.MAPPING_OFFSET
            if (actual ^ value) & ~(pdo.NO_RTR if is_cob_id else 0):
                raise DeviceError(
                    f"{self._client.name} accepted {self._client.describe_entry(entry_key)} = "
                    f"{value:#x} but reads back {actual:#x}. Check that nothing else configures "
                    "this drive."
                )
