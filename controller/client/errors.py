"""The client's exception."""


class ServiceError(Exception):
    """A service cannot be reached, or has rejected a request. The message is for the user."""
