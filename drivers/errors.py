"""The drivers' exception."""


class DeviceError(Exception):
    """A device cannot be used. The message gives the location, the cause and the remedy."""
