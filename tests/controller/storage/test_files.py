"""Tests atomic file writes."""

import errno
import os

import pytest

from controller.errors import HallservoError
from controller.storage.files import open_atomic, write_atomic


def test_old_file_is_intact_until_the_atomic_write_completes(tmp_path):
    path = tmp_path / "model"
    path.write_bytes(b"old")
    path.chmod(0o640)
    with open_atomic(path) as file:
        file.write(b"new")
        file.flush()
        assert path.read_bytes() == b"old"  # The content after a power failure at this point.
    assert (path.read_bytes(), path.stat().st_mode & 0o777) == (b"new", 0o640)


def test_full_disk_preserves_the_old_file_and_leaves_no_temporary_file(tmp_path, monkeypatch):
    def raise_disk_full(_):
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    path = tmp_path / "model"
    path.write_bytes(b"old")
    monkeypatch.setattr(os, "fsync", raise_disk_full)
    with pytest.raises(HallservoError, match="No space left"):
        write_atomic(path, b"new")
    assert (list(tmp_path.iterdir()), path.read_bytes()) == ([path], b"old")
