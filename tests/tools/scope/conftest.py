import tempfile
from pathlib import Path

import pytest

from controller.client import socket_paths
from tests.controller.recording.fixtures import (  # noqa: F401
    collision_recording,
    full_run_recording,
)


@pytest.fixture
def runtime_directory(monkeypatch):
    # A socket's path is limited to 107 bytes, which pytest's tmp_path can exceed.
    with tempfile.TemporaryDirectory() as directory:
        monkeypatch.setenv("XDG_RUNTIME_DIR", directory)
        monkeypatch.setattr(socket_paths, "SYSTEM_RUNTIME_DIRECTORY", Path(directory) / "none")
        yield Path(directory)
