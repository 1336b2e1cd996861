"""The `init` command."""

import shlex
from pathlib import Path
from typing import Annotated, Literal

import typer

from controller.storage.output_paths import check_output_path
from tools.doctor.board import Board, PiModel
from tools.install.hardware_selection import (
    AccelerometerChip,
    CanAdapter,
    HardwareSelection,
    MasterBus,
)
from tools.options import SimFlag
from tools.output import JsonFlag, print_json, print_table

_PIN_JSON_KEYS = ("pin", "gpio", "part", "signal")
_COMMUTATION_NOTE = (
    "A brushless motor needs its own commutation feedback: the Hall array gives the drive none. "
    "Configure the motor in the drive vendor's tool first. Phasing may move the motor."
)


def run_command(
    file: Annotated[Path, typer.Argument(help="The YAML file to write.")] = Path("rig.yaml"),
    board: Annotated[PiModel | None, typer.Option(help="Default: detected, else pi4.")] = None,
    adc: Annotated[
        Literal["ads8688", "ad7689", "mcp3208"], typer.Option(help="The ADC chip.")
    ] = "ads8688",
    sensors: Annotated[int, typer.Option(min=2, help="The number of Hall sensors.")] = 9,
    can: Annotated[CanAdapter, typer.Option(help="An MCP2518FD HAT, or USB adapters.")] = "hat",
    master: Annotated[
        MasterBus, typer.Option(help="The master's bus: its own, shared with the drive, or none.")
    ] = "own",
    bitrate: Annotated[int, typer.Option(help="The CAN bit rate, in bit/s.")] = 1_000_000,
    drive_node: Annotated[int, typer.Option(min=1, max=125, help="The drive's node id.")] = 1,
    eds: Annotated[
        Path | None, typer.Option(exists=True, dir_okay=False, help="The drive's EDS or DCF.")
    ] = None,
    encoder_um: Annotated[
        float | None, typer.Option(min=1e-6, help="One count of the drive's encoder, in µm.")
    ] = None,
    accelerometer: Annotated[
        AccelerometerChip | None, typer.Option(help="The accelerometer for collision detection.")
    ] = None,
    has_ultrasonic_array: Annotated[
        bool, typer.Option("--rangers", help="Add a 4 × 4 array of ultrasonic sensors.")
    ] = False,
    sim: SimFlag = False,
    show: Annotated[
        bool, typer.Option("--show", help="Print the pins, and write nothing.")
    ] = False,
    as_json: JsonFlag = False,
) -> None:
    """Write a commented configuration for your hardware, and print its pins and boot settings.

    It never overwrites a file, and changes nothing else.

    Example: hallservo init rig.yaml --board pi5 --can usb --encoder-um 1
    """
    from tools.install.pin_map import HEADER_PINS, KERNEL_ARGUMENTS, PinMap

    board = board or Board().pi_model or "pi4"
    hardware = HardwareSelection(
        board=board,
        adc=adc,
        sensor_count=sensors,
        can_adapter=can,
        master_bus=master,
        bitrate=bitrate,
        drive_node_id=drive_node,
        eds=eds,
        encoder_um_per_count=encoder_um,
        accelerometer=accelerometer,
        has_ultrasonic_array=has_ultrasonic_array,
        simulated=sim,
    )
    pins = PinMap(hardware)
    if not show:
        from tools.install.config_template import write_config

        check_output_path(file, ".yaml", ".yml")
        write_config(file, hardware)
    rows = [(HEADER_PINS[line], line, *assignment) for line, assignment in pins.assignments.items()]
    interfaces = ("can0", "can1") if master == "own" else ("can0",)
    link_commands = [
        f"sudo ip link set {name} up type can bitrate {bitrate}" for name in interfaces
    ]
    if as_json:
        print_json(
            {
                "file": None if show else file,
                "board": board,
                "pins": [dict(zip(_PIN_JSON_KEYS, row, strict=True)) for row in rows],
                "config_txt": pins.overlays,
                "cmdline_txt": KERNEL_ARGUMENTS,
                "links": link_commands,
                "notes": [*pins.notes, _COMMUTATION_NOTE],
            }
        )
        return
    if show or not sim:
        print_table(f"Raspberry Pi {board[-1]}", ("Header pin", "GPIO", "Part", "Signal"), rows)
        for title, lines in (
            ("Add to /boot/firmware/config.txt", pins.overlays),
            ("Add to the one line of /boot/firmware/cmdline.txt", [KERNEL_ARGUMENTS]),
            ("Reboot. Until `hallservo install`, bring CAN up manually", link_commands),
        ):
            print(f"{title}:", *lines, sep="\n    ", end="\n\n")
        print(*pins.notes, _COMMUTATION_NOTE, sep="\n", end="\n\n")
    if not show:
        print(f"Wrote {file}. Check its limits, then: hallservo doctor {shlex.quote(str(file))}")
