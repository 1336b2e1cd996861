"""Moves the axis using only the canopen package and the axis's EDS.

hallservo run --sim --listen 5000 &
hallservo eds > hallservo.eds
python master.py hallservo.eds socket://127.0.0.1:5000 8.5
"""

import sys
import time

import canopen

eds, channel, target_mm = sys.argv[1], sys.argv[2], float(sys.argv[3])

network = canopen.Network()
# On a real bus: network.connect(interface="socketcan", channel="can0")
network.connect(interface="slcan", channel=channel, sleep_after_open=0)
axis = network.add_node(16, eds).sdo


def send_controlword(controlword: int, mask: int, expected: int) -> None:
    """Write `controlword`, and poll until the statusword bits in `mask` equal `expected`.

    The polling also prevents the axis's master timeout, which is 1 s without an SDO.
    """
    axis["Controlword"].raw = controlword
    deadline = time.monotonic() + 10
    while (status := axis["Statusword"].raw) & mask != expected:
        if status & 0x08 or time.monotonic() > deadline:
            sys.exit(f"statusword {status:#06x}, error code {axis['Error code'].raw:#06x}")
        time.sleep(0.01)


with network:
    axis["Modes of operation"].raw = 1  # profile position
    axis["Profile velocity"].raw = 20_000  # µm/s
    send_controlword(0x06, 0x6F, 0x21)  # ready to switch on
    send_controlword(0x07, 0x6F, 0x23)  # switched on
    send_controlword(0x0F, 0x6F, 0x27)  # operation enabled
    axis["Target position"].raw = round(1000 * target_mm)  # µm
    send_controlword(0x1F, 0x1000, 0x1000)  # set-point acknowledged
    send_controlword(0x0F, 0x0400, 0x0400)  # target reached
    print(axis["Position actual value"].raw / 1000, "mm")
    send_controlword(0x06, 0x6F, 0x21)  # brake and disable
