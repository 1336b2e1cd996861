"""Derives the loop's hardware configuration from the settings."""

from controller.config import budget
from controller.config.settings import Settings
from controller.realtime.hardware_config import HardwareConfig


def build_hardware_config(settings: Settings) -> HardwareConfig:
    collision = settings.collision
    return HardwareConfig(
        hall=settings.hall,
        scans_per_tick=budget.get_scans_per_tick(settings),
        drive=settings.drive,
        max_pause_ns=budget.compute_max_pause_ns(settings),
        master_interface=settings.master.interface,
        bitrates=settings.bitrates,
        ranging=settings.ranging,
        accelerometer=collision.sensor if collision.accelerometer_enabled else None,
    )
