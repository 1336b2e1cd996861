"""Wiring and configuration faults, each with the check and the message that must report it."""

import errno

import pytest

from drivers.canopen_stack import communication as comm
from drivers.canopen_stack.object_dictionary import AbortCode
from models.plant.hall_array import FieldDrift
from models.position.model import load_bundled_model
from tests.tools.doctor.fake_board import CPU_SYSFS_PATH, make_can_link

SIMULATOR_CONFIG = {"rig": "simulator"}


def make_spi_fault(chip_select, attribute, value):
    device = f"/dev/spidev0.{chip_select}"
    return lambda fixture: setattr(fixture.simulation.spi[device], attribute, value)


def make_file_override(name, text):
    return lambda fixture: fixture.board.write_file(name, text)


def make_link_fault(**state):
    return lambda fixture: fixture.board.set_can_links(
        make_can_link("can0", **state), make_can_link("can1")
    )


def make_stuck_sensors(voltages_by_sensor):
    return lambda fixture: fixture.simulation.sensors.stuck_v.update(voltages_by_sensor)


def make_supply_fault(volts):
    return lambda fixture: setattr(fixture.simulation.sensors, "supply_v", volts)


def attach_hat_to_spi0(fixture):
    fixture.board.resolve_path("dev/spidev0.0").unlink()
    fixture.board.write_file("sys/bus/spi/devices/spi0.0/modalias", "")
    driver_link = fixture.board.resolve_path("sys/bus/spi/devices/spi0.0/driver")
    driver_link.symlink_to("../../drivers/mcp251xfd")


def swap_chip_selects(fixture):
    spi = fixture.simulation.spi
    spi["/dev/spidev0.0"], spi["/dev/spidev0.1"] = spi["/dev/spidev0.1"], spi["/dev/spidev0.0"]
    fixture.simulation.stage.set_position(1.0)


def swap_sensors(fixture):
    wiring = fixture.simulation.sensors.wiring
    wiring[1], wiring[6] = wiring[6], wiring[1]


def limit_spi_speed(fixture):
    fixture.simulation.spi["/dev/spidev0.1"].chip.max_speed_hz = 4_000_000


def inject_intermittent_spi_fault(fixture):
    spi = fixture.simulation.spi["/dev/spidev0.0"]
    for time_ms, byte in ((100, 0), (110, None)):
        fixture.simulation.clock.schedule_at(
            time_ms * 1_000_000, lambda byte=byte: setattr(spi, "stuck_byte", byte)
        )


def inject_sensor_noise(fixture):
    fixture.simulation.sensors.noise_mt[6] = 0.8


def reject_watchdog_config(fixture):
    fixture.simulation.drive.injected_aborts[comm.GUARD_TIME_MS] = AbortCode.INVALID_VALUE


def inject_persistent_drive_fault(fixture):
    clock = fixture.simulation.clock

    def trigger_and_reschedule():
        fixture.simulation.drive.trigger_fault(0x3120)
        clock.schedule_at(clock.time_ns + 200_000, trigger_and_reschedule)

    trigger_and_reschedule()


def install_bundled_model(fixture):
    fixture.config_path.with_suffix(".onnx").write_bytes(load_bundled_model().content)


def add_spi1_device(fixture):
    fixture.board.write_file("dev/spidev1.0", "")


def make_fault_case(
    name,
    check,
    expected_message,
    inject=None,
    config_sections=None,
    rig_overrides=None,
    status="fail",
):
    return pytest.param(
        check, status, expected_message, inject, config_sections, rig_overrides, id=name
    )


SAMPLING_ENABLED = {"collision": {"listen": True}}
SPI1_CONFIG = {"hall": {"chips": [{"device": "/dev/spidev1.0", "sensors": 7}]}}
FAULT_CASES = [
    make_fault_case(
        "SPI not enabled",
        "/dev/spidev0.1",
        "does not exist",
        lambda fixture: fixture.board.resolve_path("dev/spidev0.1").unlink(),
    ),
    make_fault_case(
        "a CAN HAT on the ADC bus",
        "/dev/spidev0.0",
        "mcp251xfd is bound",
        attach_hat_to_spi0,
    ),
    make_fault_case(
        "not in the spi group",
        "/dev/spidev0.0",
        "usermod -aG spi",
        lambda fixture: fixture.board.denied_devices.add("/dev/spidev0.0"),
    ),
    make_fault_case(
        "an ADS8688 on a Pi 4's SPI1", "/dev/spidev1.0", "no mode 1", add_spi1_device, SPI1_CONFIG
    ),
    make_fault_case(
        "MISO open", "converter 2", "chip select and MISO", make_spi_fault(1, "stuck_byte", 0xFF)
    ),
    make_fault_case(
        "a broken overlay", "converter 1", "SPI overlay", make_spi_fault(0, "errno", errno.EIO)
    ),
    make_fault_case("SPI wires too long", "converter 2", "clock is too fast", limit_spi_speed),
    make_fault_case(
        "a loose SPI wire", "converter 1", "scans were corrupt", inject_intermittent_spi_fault
    ),
    make_fault_case(
        "wrong ADC type",
        "converter 1",
        "Set hall.adc to ad7689",
        rig_overrides={"hall.adc": "ad7689"},
    ),
    make_fault_case(
        "chip selects swapped", "sensor supply", "Swap the two chip selects", swap_chip_selects
    ),
    make_fault_case(
        "sensors on 3.3 V", "sensor supply", "not from the board's 3.3 V", make_supply_fault(3.3)
    ),
    make_fault_case("sensors unpowered", "sensor supply", "have no power", make_supply_fault(0.0)),
    make_fault_case(
        "supply not monitored",
        "sensor supply",
        "not wired to the supply",
        rig_overrides={"hall.measure_supply": False},
    ),
    make_fault_case(
        "a sensor unplugged",
        "sensor 4",
        "channel 3 of /dev/spidev0.0",
        make_stuck_sensors({3: 0.0}),
    ),
    make_fault_case(
        "a sensor shorted high", "sensor 8", "shorted to the supply", make_stuck_sensors({7: 5.0})
    ),
    make_fault_case("a sensor stuck", "sensor 7", "stuck at 2.60 V", make_stuck_sensors({6: 2.6})),
    make_fault_case("a noisy sensor", "sensor 7", "noisy", inject_sensor_noise),
    make_fault_case(
        "mains pickup",
        "noise",
        "mains",
        rig_overrides={"simulator.sensors.mains_field_mt": 1.0},
        status="warn",
    ),
    make_fault_case(
        "no magnet",
        "magnet",
        "No magnet",
        rig_overrides={"simulator.sensors.drift": FieldDrift(-1)},
    ),
    make_fault_case(
        "two sensors swapped",
        "position",
        "sensors 2 and 7 are swapped",
        swap_sensors,
        SIMULATOR_CONFIG,
    ),
    make_fault_case(
        "magnet polarity reversed",
        "position",
        "moved or turned",
        config_sections=SIMULATOR_CONFIG,
        rig_overrides={"simulator.sensors.drift": FieldDrift(-2)},
    ),
    make_fault_case(
        "the simulator's model", "model", "model of the simulated rig", install_bundled_model
    ),
    make_fault_case(
        "a truncated model",
        "model",
        "is truncated",
        lambda fixture: fixture.config_path.with_suffix(".onnx").write_bytes(b"\x08"),
    ),
    make_fault_case(
        "a misspelt key",
        "configuration",
        "rate_hs",
        lambda fixture: fixture.config_path.write_text("loop: {rate_hs: 500}"),
    ),
    make_fault_case(
        "no CAN adapter",
        "can0",
        "Plug the adapter in",
        lambda fixture: fixture.board.set_can_links(),
    ),
    make_fault_case(
        "no second adapter",
        "can1",
        "master.interface",
        lambda fixture: fixture.board.set_can_links(make_can_link("can0")),
    ),
    make_fault_case(
        "link down",
        "can0",
        "ip link set can0 up type can bitrate 1000000",
        make_link_fault(up=False),
    ),
    make_fault_case("wrong bit rate", "can0", "runs at 500000", make_link_fault(bitrate=500_000)),
    make_fault_case(
        "listen-only", "can0", "listen-only off", make_link_fault(modes=["LISTEN-ONLY"])
    ),
    make_fault_case("no termination", "can0", "60 Ω", make_link_fault(state="BUS-OFF")),
    make_fault_case(
        "a long transmit queue",
        "can0",
        "txqueuelen 10",
        make_link_fault(queue_length=65536),
        status="warn",
    ),
    make_fault_case(
        "CAN cable disconnected",
        "drive",
        "acknowledges",
        lambda fixture: fixture.simulation.adapters["can0"].disconnect_cable(),
    ),
    make_fault_case(
        "drive unpowered",
        "drive",
        "Check its power",
        lambda fixture: fixture.simulation.drive.disconnect_power(),
    ),
    make_fault_case(
        "wrong node id", "drive", "node 5 responds", rig_overrides={"drive.node_id": 5}
    ),
    make_fault_case("watchdog rejected", "loop", "no watchdog", reject_watchdog_config),
    make_fault_case("drive under-voltage", "loop", "0x3120", inject_persistent_drive_fault),
    make_fault_case(
        "on a limit switch",
        "drive",
        "limit",
        lambda fixture: setattr(fixture.simulation.drive, "limit_switch", True),
        status="warn",
    ),
    make_fault_case(
        "accelerometer disconnected",
        "accelerometer",
        "no response: expected an IIS3DWB",
        lambda fixture: setattr(fixture.simulation.spi["/dev/spidev3.0"], "stuck_byte", 0),
        SAMPLING_ENABLED,
    ),
    make_fault_case(
        "an ultrasonic sensor unplugged",
        "rangers",
        "(1, 2) do not respond",
        lambda fixture: fixture.simulation.ultrasonic_array.unplugged.add(6),
        {"ranging": {"enabled": True}},
    ),
    make_fault_case(
        "rtprio limit of 0",
        "real-time priority",
        "rtprio 99",
        make_file_override("proc/self/limits", "Max realtime priority 0 0"),
        status="warn",
    ),
    make_fault_case(
        "ondemand governor",
        "governor",
        "echo performance",
        make_file_override(f"{CPU_SYSFS_PATH}/cpu3/cpufreq/scaling_governor", "ondemand"),
        status="warn",
    ),
    make_fault_case(
        "the isolated core unused",
        "core",
        "loop.cpu to 3",
        config_sections={"loop": {"cpu": None}},
        status="warn",
    ),
    make_fault_case(
        "kernel not fully preemptible",
        "kernel",
        "preempt=full",
        make_file_override("proc/sys/kernel/version", "#1 SMP PREEMPT_DYNAMIC"),
        status="warn",
    ),
    make_fault_case(
        "board under-voltage",
        "power",
        "Under-voltage now",
        make_file_override("sys/class/hwmon/hwmon1/in0_lcrit_alarm", "1"),
    ),
    make_fault_case(
        "thermal throttling",
        "throttling",
        "heat sink",
        lambda fixture: fixture.board.install_program("vcgencmd", "throttled=0x60006"),
    ),
]
