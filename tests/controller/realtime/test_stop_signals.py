"""Tests the installation and restoration of signal handlers."""

import signal

import pytest

from controller.realtime.stop_signals import handle_signals

SIGNAL_NUMBERS = [signal.SIGUSR1, signal.SIGUSR2]


def test_callback_receives_each_signal_number():
    received = []
    with handle_signals(SIGNAL_NUMBERS, received.append):
        for signal_number in SIGNAL_NUMBERS:
            signal.raise_signal(signal_number)
    assert received == SIGNAL_NUMBERS


def test_previous_handlers_are_restored_after_an_exception():
    previous_handlers = [signal.getsignal(number) for number in SIGNAL_NUMBERS]
    with pytest.raises(KeyError), handle_signals(SIGNAL_NUMBERS, print):
        raise KeyError
    assert [signal.getsignal(number) for number in SIGNAL_NUMBERS] == previous_handlers
