"""An axis's Prometheus metrics, in base units as Prometheus conventions require."""

from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np
from prometheus_client import CollectorRegistry, generate_latest
from prometheus_client.core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
    Metric,
)
from prometheus_client.registry import Collector

from controller.core.faults import Fault, FaultReaction
from tools.scope.history import HistorySnapshot
from tools.scope.live_source import LATENCY_BIN_EDGES_US, LiveSource

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
_WARNING_NAMES = [fault.name for fault in Fault if fault.reaction is FaultReaction.WARN]
_FAULT_NAMES = [fault.name for fault in Fault if fault.reaction is not FaultReaction.WARN]
_COUNTER_DESCRIPTIONS = {
    "ticks": "Ticks that the loop has run",
    "missed_ticks": "Ticks that the loop has skipped",
    "bus_errors": "Errors on the CAN interfaces",
    "dropped_records": "Ticks that the service did not receive, which are gaps in a recording",
}

_MetricFamilyType = type[GaugeMetricFamily] | type[CounterMetricFamily]


class _AxisCollector(Collector):
    def __init__(self, source: LiveSource) -> None:
        self._source = source

    def collect(self) -> Iterator[Metric]:
        """Export only `up` while the axis is down, so that no metric is stale."""
        status, history = self._source.status, self._source.history
        yield self._build_metric("up", "Whether the axis responds", status is not None)
        if status is None:
            return
        yield from self._collect_status_metrics(status)
        yield self._build_latency_histogram()
        if snapshot := history and history.get_snapshot():
            yield from self._collect_history_metrics(snapshot, status)

    def _build_metric(
        self,
        name: str,
        description: str,
        value: float,
        family_type: _MetricFamilyType = GaugeMetricFamily,
    ) -> Metric:
        family = family_type(f"hallservo_{name}", description, labels=["axis"])
        family.add_metric([self._source.axis_name], float(value))
        return family

    def _build_labeled_metric(
        self,
        name: str,
        description: str,
        label: str,
        values: Mapping[str, float],
        family_type: _MetricFamilyType = GaugeMetricFamily,
    ) -> Metric:
        family = family_type(f"hallservo_{name}", description, labels=["axis", label])
        for key, value in values.items():
            family.add_metric([self._source.axis_name, key], float(value))
        return family

    def _collect_status_metrics(self, status: dict[str, Any]) -> Iterator[Metric]:
        for name, description in _COUNTER_DESCRIPTIONS.items():
            yield self._build_metric(name, description, status[name], CounterMetricFamily)
        is_enabled = status["state"] == "operation_enabled"
        yield self._build_metric("enabled", "Whether the axis is enabled", is_enabled)
        yield self._build_metric("position_valid", "Whether the position is valid", status["valid"])
        yield self._build_metric("drift_ratio", "Field drift over rated drift", status["drift"])
        latched = {name: name == status["fault"] for name in _FAULT_NAMES}
        yield self._build_labeled_metric(
            "fault_latched", "Whether this fault is latched", "fault", latched
        )
        active_warnings = {name: name in status["warnings"] for name in _WARNING_NAMES}
        yield self._build_labeled_metric(
            "warning", "Whether this warning is active", "warning", active_warnings
        )
        recordings = status["recordings"]
        # Export zeros too: increase() misses the first increment of a series that was absent.
        faults = dict.fromkeys(_FAULT_NAMES, 0) | recordings["faults"]
        yield self._build_labeled_metric(
            "faults", "Faults latched", "fault", faults, CounterMetricFamily
        )
        outcomes = {name: recordings[name] for name in ("saved", "failed")}
        yield self._build_labeled_metric(
            "recordings", "Recordings", "outcome", outcomes, CounterMetricFamily
        )

    def _collect_history_metrics(
        self, snapshot: HistorySnapshot, status: dict[str, Any]
    ) -> Iterator[Metric]:
        sensor_numbers = range(1, snapshot.header.sensor_count + 1)
        healthy = {str(number): number not in status["failed_sensors"] for number in sensor_numbers}
        yield self._build_labeled_metric(
            "sensor_healthy", "Whether this Hall sensor is in use", "sensor", healthy
        )
        envelopes = np.concatenate([block.envelope for block in snapshot.blocks])
        for name, trace, description in (
            ("following_error_peak_meters", "error_um", "The largest following error"),
            ("lateness_peak_seconds", "late_us", "The largest wake-up latency"),
            ("busy_peak_seconds", "busy_us", "The longest tick execution time"),
        ):
            column_index = snapshot.column_names.index(trace)
            peak = np.fmax.reduce(np.abs(envelopes[:, column_index]), initial=0.0)
            yield self._build_metric(name, f"{description} of the last minute", peak / 1e6)

    def _build_latency_histogram(self) -> Metric:
        source = self._source
        edges = [*(str(edge_us / 1e6) for edge_us in LATENCY_BIN_EDGES_US), "+Inf"]
        buckets = list(zip(edges, np.cumsum(source.latency_histogram).tolist(), strict=True))
        family = HistogramMetricFamily(
            "hallservo_lateness_seconds", "The wake-up latency of each tick", labels=["axis"]
        )
        family.add_metric([source.axis_name], buckets, source.latency_sum_us / 1e6)
        return family


def render_metrics(source: LiveSource) -> bytes:
    registry = CollectorRegistry()
    registry.register(_AxisCollector(source))
    return generate_latest(registry)
