"""Configures the drive at start-up, after it has been offline, and when the limits change."""

from collections.abc import Callable
from dataclasses import replace

from controller.config import budget
from controller.config.settings import Settings
from controller.core.safety.state_machine import AxisPhase
from controller.realtime import messages
from controller.service.log import Logger
from controller.service.loop_connection import LoopConnection
from drivers.canopen_stack.frames import CanFrame
from drivers.cia402_drive.configurator import DriveConfigurator
from drivers.cia402_drive.cyclic import DriveLink, compute_nominal_cycle_bits
from drivers.cia402_drive.device_description import DeviceDescription
from drivers.cia402_drive.plan import DriveRequirements
from drivers.cia402_drive.sdo_client import DriveSdoClient, FrameExchange, SdoTimeoutError
from drivers.errors import DeviceError
from drivers.linux.can_port import CanLinkState

SDO_TIMEOUT_S = 0.3
_ONLINE_TIMEOUT_S = 0.3
_RETRY_INTERVAL_NS = 200_000_000
_LINK_HINTS = {
    CanLinkState.DOWN: " The interface is down: `sudo ip link set {} up type can bitrate {}`.",
    CanLinkState.BUS_OFF: " The interface is bus-off.",
    CanLinkState.CONGESTED: " No node on the bus acknowledges the transmitted frames.",
}


def compute_drive_requirements(settings: Settings) -> DriveRequirements:
    limits, loop = settings.limits, settings.loop
    spare_load = budget.MAX_BUS_LOAD - budget.compute_bus_load(settings)
    spare_bits_per_s = spare_load * settings.drive.bitrate
    return DriveRequirements(
        loop.period_ns,
        limits.force_n,
        limits.stop_mm_s2,
        limits.speed_mm_s,
        settings.shared_bus,
        compute_nominal_cycle_bits() + int(spare_bits_per_s / loop.rate_hz),
    )


def create_drive_client(
    settings: Settings, device_description: DeviceDescription, exchange: FrameExchange
) -> DriveSdoClient:
    drive = settings.drive
    name = f"The drive (node {drive.node_id} on {drive.interface})"
    return DriveSdoClient(name, drive.node_id, device_description, exchange)


def format_link_hint(link: CanLinkState, settings: Settings) -> str:
    return _LINK_HINTS.get(link, "").format(settings.drive.interface, settings.drive.bitrate)


class DriveManager:
    def __init__(
        self,
        connection: LoopConnection,
        settings: Settings,
        device_description: DeviceDescription,
        log: Logger,
    ) -> None:
        self.settings = settings
        self.link: DriveLink | None = None
        self.error_message = ""
        """The error of the latest configuration attempt, or "" if it succeeded."""
        self.configuring = False
        self._connection = connection
        self._log = log
        self.client = create_drive_client(settings, device_description, self._exchange_frame)
        self._requirements: DriveRequirements | None = None
        self._verified_settings: Settings | None = None
        """The settings that the drive's configuration is known to match."""
        self._warnings: list[str] = []
        self._next_retry_ns = 0

    def connect_drive(self) -> None:
        """Configure the drive, retrying for `drive.connect_timeout_s`, or raise DeviceError."""
        connection, timeout_s = self._connection, self.settings.drive.connect_timeout_s
        deadline_ns = connection.clock.get_time_ns() + 1e9 * (timeout_s or 0)
        while timeout_s is not None:
            boot_count = connection.latest_record.drive_boots
            try:
                self._configure_drive()
                return
            except DeviceError as error:
                # A master's NMT reset may reboot the drive during its configuration.
                has_rebooted = connection.latest_record.drive_boots != boot_count
                is_transient = isinstance(error, SdoTimeoutError) or has_rebooted
                if not is_transient or connection.clock.get_time_ns() > deadline_ns:
                    link_state = CanLinkState(connection.latest_record.inputs.drive_link)
                    hint = format_link_hint(link_state, self.settings)
                    raise DeviceError(f"{error}{hint}") from None

    def reconnect_if_needed(self) -> None:
        connection = self._connection
        phase = connection.status.phase
        is_stale = phase == AxisPhase.OFF and self._is_configuration_stale()
        is_idle = phase in (AxisPhase.OFF, AxisPhase.STARTING)
        is_offline = is_idle and not connection.latest_record.inputs.drive.online
        if not (is_stale or is_offline) or connection.clock.get_time_ns() < self._next_retry_ns:
            return
        try:
            self._configure_drive()
        except DeviceError as error:
            if str(error) != self.error_message:
                self._log.warning("drive not ready", reason=str(error))
            self.error_message = str(error)
            self._next_retry_ns = connection.clock.get_time_ns() + _RETRY_INTERVAL_NS

    def _is_configuration_stale(self) -> bool:
        if self.settings is self._verified_settings:
            return False
        requirements = compute_drive_requirements(self.settings)
        if self._requirements and self.link and not self.link.mode.is_velocity_mode:
            requirements = replace(requirements, speed_mm_s=self._requirements.speed_mm_s)
        if requirements == self._requirements:
            self._verified_settings = self.settings
        return requirements != self._requirements

    def _configure_drive(self) -> None:
        connection, requirements = self._connection, compute_drive_requirements(self.settings)
        boot_count = connection.latest_record.drive_boots
        connection.send_message(messages.AttachDrive(None, boot_count))
        configurator = DriveConfigurator(self.client, self.settings.drive, requirements)
        self.configuring = True
        try:
            link = configurator.configure_drive()
        finally:
            self.configuring = False
        connection.send_message(messages.AttachDrive(link, boot_count))
        if not connection.wait_until(
            lambda: connection.latest_record.inputs.drive.online, _ONLINE_TIMEOUT_S
        ):
            raise SdoTimeoutError(
                f"{self.client.name} accepted its configuration, but sends no feedback or does "
                "not respond to node guarding. Check that it supports PDOs at loop.rate_hz."
            )
        self.link = link
        self._requirements = requirements
        self._verified_settings = None
        self.error_message = ""
        self._log.info("drive ready", rated_force_n=link.rated_force_n, **configurator.report)
        if configurator.notes != self._warnings:
            for warning in configurator.notes:
                self._log.warning(warning)
        self._warnings = configurator.notes

    def _exchange_frame(
        self, frame: CanFrame, is_response: Callable[[CanFrame], bool] | None
    ) -> CanFrame | None:
        connection = self._connection
        connection.send_message(messages.DriveFrame(frame))
        if is_response is None:
            return None
        responses: list[CanFrame] = []

        def collect_response(message: messages.DriveFrame) -> None:
            if is_response(message.frame):
                responses.append(message.frame)

        unsubscribe = connection.add_subscriber(messages.DriveFrame, collect_response)
        try:
            return responses[0] if connection.wait_until(lambda: responses, SDO_TIMEOUT_S) else None
        finally:
            unsubscribe()
