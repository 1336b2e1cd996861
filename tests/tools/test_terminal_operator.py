import io

import pytest

from controller.errors import HallservoError
from tools.terminal_operator import TerminalOperator


@pytest.mark.parametrize(
    ("user_input", "repeat_if_empty", "expected"),
    [
        (" YES \n", False, True),
        ("y", False, True),
        ("yep\ny\n", True, False),
        ("\ny\n", False, False),
        ("\ny\n", True, True),
    ],
)
def test_only_y_or_yes_confirms(monkeypatch, user_input, repeat_if_empty, expected):
    monkeypatch.setattr("sys.stdin", io.StringIO(user_input))
    operator = TerminalOperator(confirmed=False)
    assert operator.request_confirmation(None, "Move?", repeat_if_empty) is expected


def test_end_of_input_is_an_error_unless_confirmed_in_advance(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.StringIO())
    assert TerminalOperator(confirmed=True).request_confirmation(None, "Move?")
    with pytest.raises(HallservoError, match="--yes"):
        TerminalOperator(confirmed=False).request_confirmation(None, "Move?")
