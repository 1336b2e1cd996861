"""The result of one check."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

CheckStatus = Literal["ok", "warn", "fail", "skip"]


class CheckResult(NamedTuple):
    """The field names are the keys of each entry of `checks` in `doctor --json`."""

    check: str
    status: CheckStatus
    found: str
    """The result message."""
    remedy: str = ""
    """The command or wiring change that fixes it. A driver's error includes it in `found`."""


def filter_failures(results: Iterable[CheckResult]) -> list[CheckResult]:
    return [result for result in results if result.status == "fail"]
