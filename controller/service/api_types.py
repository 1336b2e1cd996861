"""The signatures shared by the API server and its request handlers."""

from collections.abc import Callable
from typing import Any

ResponseCallback = Callable[[dict[str, Any]], bool]
"""Sends a response. Returns False if the client has disconnected or stopped reading."""

RequestHandler = Callable[[dict[str, Any], ResponseCallback], None]
"""Handles a request without blocking. It may call the response callback after it has returned."""
