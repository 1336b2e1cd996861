"""The exceptions that are shown to the user as a message, without a traceback."""

from controller.client.errors import ServiceError
from drivers.errors import DeviceError
from models.errors import DataError


class HallservoError(Exception):
    """A request failed or was rejected. The message gives the location, cause and remedy."""


USER_ERRORS = (HallservoError, ServiceError, DeviceError, DataError)
