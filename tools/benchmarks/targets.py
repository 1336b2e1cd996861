"""A benchmark's measured value, with its baseline and its limits."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass


@dataclass(frozen=True)
class BenchmarkTarget:
    description: str
    measured: float | None
    """None if the run produced no value, which misses the target."""
    _: KW_ONLY
    baseline: float | None = None
    minimum: float | None = None
    maximum: float | None = None
    case: str = ""
    """The test condition, for a benchmark that reports one metric under several."""

    @property
    def met(self) -> bool | None:
        """Whether `measured` is within the limits, or None if there is no limit."""
        if self.minimum is None and self.maximum is None:
            return None
        return bool(
            self.measured is not None
            and (self.minimum is None or self.measured >= self.minimum)
            and (self.maximum is None or self.measured <= self.maximum)
        )

    def format_limits(self) -> str:
        limits = (("≥", self.minimum), ("≤", self.maximum))
        return ", ".join(f"{sign} {limit:.4g}" for sign, limit in limits if limit is not None)


def encode_targets(
    targets: Iterable[BenchmarkTarget], keys: Sequence[str]
) -> list[dict[str, object]]:
    """Return the `--json` rows with `keys`. Each command has its own public names for a field."""
    rows: list[dict[str, object]] = [
        {
            "case": target.case,
            **dict.fromkeys(("what", "figure"), target.description),
            **dict.fromkeys(("baseline", "paper"), target.baseline),
            **dict.fromkeys(("measured", "ours"), target.measured),
            **dict.fromkeys(("at_most", "limit"), target.maximum),
            "at_least": target.minimum,
            "target": target.format_limits(),
            "met": target.met,
        }
        for target in targets
    ]
    return [{key: row[key] for key in keys} for row in rows]
