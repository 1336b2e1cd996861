"""The datagrams of the stop socket, which the loop serves without the service.

The loop answers each datagram with a STOP_REPLY at the end of the tick that received it."""

import struct

STOP_SOCKET_FILE_NAME = "stop.sock"
STOP_REQUEST = b"stop"
STATE_REQUEST = b"state"
STOP_REPLY = struct.Struct("<?d")
"""Whether the motor may be powered, and the position in mm, which is NaN while invalid."""
