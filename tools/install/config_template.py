"""Renders and writes a commented configuration for a HardwareSelection."""

import json
import os
import tempfile
from collections.abc import Iterator
from pathlib import Path

from controller.config.settings import Settings
from controller.errors import HallservoError
from controller.storage.files import write_atomic
from tools.doctor.config_check import check_config
from tools.install.hardware_selection import HardwareSelection
from tools.install.pin_map import LOOP_CORE, PinMap

_RATES_HZ = (1000, 500, 250, 200, 100)
_DEFAULT_SIMULATOR = Settings().simulator
_MASTER_INTERFACES = {"own": "can1", "shared": "can0", "none": "null"}


def _generate_hall_section(hardware: HardwareSelection, pins: PinMap, name: str) -> Iterator[str]:
    yield "hall:"
    if hardware.simulated and hardware.sensor_count != _DEFAULT_SIMULATOR.sensors.count:
        yield f"  model: {json.dumps(f'{name}.onnx', ensure_ascii=False)} # `calibrate` creates it"
    else:
        yield "  # The position model is NAME.onnx beside this file; `calibrate` creates it."
    yield f"  adc: {hardware.adc}"
    supply_comment = ""
    if hardware.adc == "ads8688":
        supply_comment = "; the last chip's next channel reads their supply"
    yield f"  chips: # the sensors in order, from channel 0 up{supply_comment}"
    for device, sensor_count in pins.sensor_counts_by_device.items():
        yield f"    - {{ device: {device}, sensors: {sensor_count} }}"
    yield "  sensitivity_mv_per_mt: 25 # from the sensors' data sheet; this is the A1301's"


def _generate_drive_section(hardware: HardwareSelection) -> Iterator[str]:
    yield "drive: # set it up in the vendor's tool first: motor, commutation and current loop"
    yield "  interface: can0"
    yield f"  bitrate: {hardware.bitrate}"
    yield f"  node_id: {hardware.drive_node_id}"
    if hardware.eds:
        yield f"  eds: {json.dumps(str(hardware.eds.resolve()), ensure_ascii=False)}"
    else:
        yield "  # eds: drive.eds # the vendor's EDS or DCF"
    # A guessed scale would make every position wrong, so only the simulator's is assumed.
    if encoder_um := hardware.encoder_um_per_count or (1.0 if hardware.simulated else None):
        yield f"  encoder_um_per_count: {encoder_um:.12g} # remove this if the drive has no encoder"
    else:
        yield "  # encoder_um_per_count: 1 # its true scale; without one, `calibrate --manual`"


def _generate_optional_sections(hardware: HardwareSelection, pins: PinMap) -> Iterator[str]:
    if hardware.accelerometer:
        yield "collision: # see docs/collision.md"
        yield "  listen: true # lets `hallservo collision record` sample the accelerometer"
        yield "  # model: collision.json # `hallservo collision train` creates it"
        yield f"  sensor: {{ chip: {hardware.accelerometer}, device: {pins.accelerometer_device} }}"
        yield ""
    if hardware.has_ultrasonic_array:
        trigger, echo, *address_lines, enable = pins.ultrasonic_lines
        yield "ranging: # 4 × 4 sensors behind multiplexers: see docs/ultrasonic.md"
        yield "  enabled: true"
        yield "  floor_mm: 1000 # from the sensors to the bare floor"
        yield "  wiring:"
        yield f"    trigger_lines: [{trigger}]"
        yield f"    echo_lines: [{echo}] # an echo is 5 V: divide it down"
        yield f"    row_lines: {address_lines[:2]}"
        yield f"    column_lines: {address_lines[2:]}"
        yield f"    enable_line: {enable}"
        yield ""
    if hardware.simulated:
        yield from _generate_simulator_section(hardware)


def _generate_simulator_section(hardware: HardwareSelection) -> Iterator[str]:
    """Yield nothing if `hardware` matches the simulator's defaults."""
    default_sensors = _DEFAULT_SIMULATOR.sensors
    has_custom_count = hardware.sensor_count != default_sensors.count
    encoder_um = hardware.encoder_um_per_count or 1
    if not (has_custom_count or encoder_um != 1 or hardware.eds):
        return
    yield "simulator: # the simulated rig has the same parts"
    if has_custom_count:
        half_length_mm = default_sensors.pitch_mm * (hardware.sensor_count - 1) / 2
        first_mm = _DEFAULT_SIMULATOR.stage.start_mm - half_length_mm
        yield f"  sensors: {{ count: {hardware.sensor_count}, first_mm: {first_mm:.3f} }}"
    yield "  drive:"
    yield f"    encoder_um_per_count: {encoder_um:.12g}"
    if hardware.eds:
        yield f"    eds: {json.dumps(str(hardware.eds.resolve()), ensure_ascii=False)}"
    yield ""


def render_config(hardware: HardwareSelection, name: str, rate_hz: int) -> str:
    pins = PinMap(hardware)
    master_node_id = 17 if hardware.drive_node_id == 16 else 16
    lines = [
        "# One axis. `hallservo init` writes such a file for your parts, and docs/bring-up.md says",
        "# what comes next. Omitted keys take the defaults in docs/configuration.md.",
        "version: 1",
        *["rig: simulator"] * hardware.simulated,
        "",
        "loop:",
        f"  rate_hz: {rate_hz} # `hallservo doctor` reports the highest sustainable rate",
        *[f"  cpu: {LOOP_CORE} # the core that `isolcpus` keeps free"] * (not hardware.simulated),
        "",
        *_generate_hall_section(hardware, pins, name),
        "",
        *_generate_drive_section(hardware),
        "",
        "master:",
        f"  interface: {_MASTER_INTERFACES[hardware.master_bus]} "
        "# can1: a separate bus; can0: the drive's bus; null: no master",
        *[f"  bitrate: {hardware.bitrate}"] * (hardware.master_bus == "own"),
        f"  node_id: {master_node_id}",
        "",
        "limits: # these also determine the stopping distance if the loop fails: see `check`",
        "  force_n: 2",
        "  speed_mm_s: 25",
        "",
        *_generate_optional_sections(hardware, pins),
        "# The gains are in NAME.gains.yaml beside this file. `hallservo tune` creates it.",
    ]
    return "\n".join(lines) + "\n"


def render_validated_config(hardware: HardwareSelection, name: str) -> str:
    """Return the configuration at the highest rate in _RATES_HZ that passes `check`."""
    with tempfile.TemporaryDirectory() as directory:
        draft_path = Path(directory) / "draft.yaml"
        for rate_hz in _RATES_HZ:
            text = render_config(hardware, name, rate_hz)
            draft_path.write_text(text, encoding="utf-8")
            try:
                check_config(draft_path)
            except HallservoError as error:
                error_message = str(error).replace(str(draft_path), name)
            else:
                return text
    raise HallservoError(f"The selected hardware has no valid configuration. {error_message}")


def write_config(path: Path, hardware: HardwareSelection) -> None:
    if os.path.lexists(path):
        raise HallservoError(
            f"{path} already exists and was not changed. Choose another file name, or use --show "
            "to print the pin assignments."
        )
    write_atomic(path, render_validated_config(hardware, path.stem).encode())
