"""A test socket that replaces the journal and systemd sockets."""

import socket

import pytest

from controller.service import log


@pytest.fixture
def receive_datagrams(tmp_path, monkeypatch):
    """A function that returns the pending journal entries and sd_notify messages."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(log, "JOURNAL_SOCKET_PATH", "listener")
    monkeypatch.setenv("NOTIFY_SOCKET", "listener")

    def receive_pending_datagrams():
        datagrams = []
        while True:
            try:
                datagrams.append(listener.recv(65536))
            except BlockingIOError:
                return datagrams

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as listener:
        listener.bind("listener")
        listener.setblocking(False)
        yield receive_pending_datagrams
