"""Routes the scope's HTTP requests. No handler modifies the axis or a file."""

import json
import math
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from importlib.resources import files
from typing import Any, NamedTuple

from controller.errors import HallservoError
from tools.scope import metrics, views
from tools.scope.history import HistorySnapshot, SignalHistory
from tools.scope.live_source import LiveSource

_JAVASCRIPT_CONTENT_TYPE = "text/javascript; charset=utf-8"
_CSS_CONTENT_TYPE = "text/css; charset=utf-8"
_STATIC_FILES = {
    "/": ("index.html", "text/html; charset=utf-8"),
    "/scope.js": ("scope.js", _JAVASCRIPT_CONTENT_TYPE),
    "/charts.js": ("charts.js", _JAVASCRIPT_CONTENT_TYPE),
    "/panels.js": ("panels.js", _JAVASCRIPT_CONTENT_TYPE),
    "/scope.css": ("scope.css", _CSS_CONTENT_TYPE),
    "/uplot.js": ("uplot/uPlot.iife.min.js", _JAVASCRIPT_CONTENT_TYPE),
    "/uplot.css": ("uplot/uPlot.min.css", _CSS_CONTENT_TYPE),
}
_MAX_PAUSED_SNAPSHOTS = 4
_DEFAULT_BUCKET_COUNT = 500
_MAX_BUCKET_COUNT = 2000

QueryParameters = Mapping[str, str]


class ScopeResponse(NamedTuple):
    content_type: str
    chunks: Iterable[bytes]
    file_name: str | None = None


def _build_json_response(content: dict[str, Any]) -> ScopeResponse:
    return ScopeResponse("application/json", [json.dumps(content, separators=(",", ":")).encode()])


def _parse_float_parameter(query: QueryParameters, name: str, default: float) -> float:
    try:
        value = float(query.get(name, default))
    except ValueError:
        value = math.nan
    if not math.isfinite(value):
        raise HallservoError(f"The parameter {name} must be a finite number, such as 0.5 or 1e-3.")
    return value


def _check_choice(name: str, value: str, choices: Sequence[str]) -> None:
    if value not in choices:
        raise HallservoError(f"The parameter {name} must be one of: {', '.join(choices)}.")


def _parse_time_range_s(snapshot: HistorySnapshot, query: QueryParameters) -> tuple[float, float]:
    to_s = _parse_float_parameter(query, "to", snapshot.blocks[-1].end_s)
    span_s = _parse_float_parameter(query, "span", to_s - snapshot.blocks[0].start_s)
    return _parse_float_parameter(query, "from", to_s - span_s), to_s


class ScopeApplication:
    def __init__(
        self, source: LiveSource | SignalHistory, title: str, warnings: Iterable[str] = ()
    ) -> None:
        self._source = source
        self._title = title
        self._warnings = " ".join(warnings)
        self._live_source = source if isinstance(source, LiveSource) else None
        self._paused_snapshots: dict[str, HistorySnapshot] = {}
        self._lock = threading.Lock()
        self._routes: dict[str, Callable[[HistorySnapshot, QueryParameters], ScopeResponse]] = {
            "/view": self._handle_view,
            "/trigger": self._handle_trigger,
            "/export.csv": self._handle_export,
        }

    def handle_request(self, path: str, query: QueryParameters) -> ScopeResponse | None:
        """Return None if `path` is not found."""
        if path in _STATIC_FILES:
            name, content_type = _STATIC_FILES[path]
            content = files("tools.scope").joinpath("page", name).read_bytes()
            return ScopeResponse(content_type, [content])
        if path == "/metrics" and self._live_source:
            return ScopeResponse(metrics.CONTENT_TYPE, [metrics.render_metrics(self._live_source)])
        if path == "/health":
            return _build_json_response(self._get_health())
        if path not in self._routes:
            return None
        snapshot = self._get_snapshot(query.get("pause_id"))
        if snapshot is None:
            raise HallservoError(self._get_error_message() or "No tick has been received yet.")
        return self._routes[path](snapshot, query)

    def _get_health(self) -> dict[str, Any]:
        error_message = self._get_error_message()
        return {"stale": bool(self._live_source and error_message), "error_message": error_message}

    def _get_error_message(self) -> str:
        if self._live_source is None:
            return self._warnings
        if self._live_source.status:
            return ""
        return self._live_source.error_message or "The axis does not respond, so the data is stale."

    def _get_snapshot(self, pause_id: str | None) -> HistorySnapshot | None:
        """Return the same snapshot for all requests with one `pause_id`, from an LRU cache."""
        history = self._source.history if isinstance(self._source, LiveSource) else self._source
        snapshot = history.get_snapshot() if history else None
        if pause_id is None or self._live_source is None:
            return snapshot
        with self._lock:
            if snapshot := self._paused_snapshots.pop(pause_id, snapshot):
                self._paused_snapshots[pause_id] = snapshot
            if len(self._paused_snapshots) > _MAX_PAUSED_SNAPSHOTS:
                del self._paused_snapshots[next(iter(self._paused_snapshots))]
        return snapshot

    def _handle_view(self, snapshot: HistorySnapshot, query: QueryParameters) -> ScopeResponse:
        header = snapshot.header
        requested_count = round(_parse_float_parameter(query, "buckets", _DEFAULT_BUCKET_COUNT))
        bucket_count = min(max(requested_count, 1), _MAX_BUCKET_COUNT)
        metadata = {
            "title": self._title + " (simulated)" * header.simulated,
            "live": self._live_source is not None,
            **self._get_health(),
            "sensor_count": header.sensor_count,
            "rate_hz": header.rate_hz,
            "origin_ms": (snapshot.origin_ns + header.epoch_ns) // 10**6,
            "start_s": snapshot.blocks[0].start_s,
            "end_s": snapshot.blocks[-1].end_s,
        }
        from_s, to_s = _parse_time_range_s(snapshot, query)
        view = views.build_view(snapshot, from_s, to_s, bucket_count)
        return _build_json_response(metadata | view)

    def _handle_trigger(self, snapshot: HistorySnapshot, query: QueryParameters) -> ScopeResponse:
        name, edge = query.get("signal", ""), query.get("edge", "rising")
        _check_choice("signal", name, snapshot.column_names)
        _check_choice("edge", edge, views.TRIGGER_EDGES)
        level = _parse_float_parameter(query, "level", 0)
        after_s = _parse_float_parameter(query, "after", -1)
        trigger_time_s = views.find_trigger_time_s(snapshot, name, edge, level, after_s)
        return _build_json_response({"time_s": trigger_time_s, "end_s": snapshot.blocks[-1].end_s})

    def _handle_export(self, snapshot: HistorySnapshot, query: QueryParameters) -> ScopeResponse:
        from_s, to_s = _parse_time_range_s(snapshot, query)
        chunks = views.iter_csv_chunks(snapshot, from_s, to_s)
        return ScopeResponse("text/csv", chunks, "hallservo.csv")
