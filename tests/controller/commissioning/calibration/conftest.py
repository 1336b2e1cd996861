"""Fixtures for the calibration tests."""

import os
import sys

import pytest


@pytest.fixture
def feed_stdin(monkeypatch):
    """Return a function that pipes `lines` to stdin. The pipe stays open unless `send_eof`."""
    open_files = []

    def write_lines(*lines, send_eof=True):
        reader, writer = os.pipe()
        open_files.extend([os.fdopen(reader), os.fdopen(writer, "w")])
        print(*lines, sep="\n", end="\n" * bool(lines), file=open_files[-1], flush=True)
        if send_eof:
            open_files[-1].close()
        monkeypatch.setattr(sys, "stdin", open_files[-2])
        return open_files[-1]

    yield write_lines
    for file in open_files:
        file.close()
