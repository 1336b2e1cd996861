"""A recording's header: its metadata, and the configuration needed to rebuild the core."""

import dataclasses
import hashlib
import json
import platform
from functools import cache, cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from controller.config.settings import Settings
from controller.core.axis_config import AxisConfig
from controller.recording.codec import ColumnDecoder, EncodedColumn, encode_column
from controller.recording.migrations import migrate_column
from controller.recording.schema import FORMAT_VERSION

REASON_REQUEST = "request"
REASON_LOOP_DIED = "LOOP_DIED"
METADATA_NAME = "hallservo"
AXIS_CONFIG_ATTACHMENT = "setup.json"
CONFIGURATION_ATTACHMENT = "configuration.yaml"
_SOURCE_ROOT = Path(__file__).parents[2]
_HASHED_DIRECTORIES = ("controller/core", "drivers/canopen_stack", "models")
_NUMERICAL_LIBRARIES = ("numpy", "onnxruntime", "ruckig", "scipy")


@cache
def get_build_info() -> dict[str, str]:
    """Return the source hash, versions and processor, which determine floating-point results."""
    digest = hashlib.sha256()
    for directory in _HASHED_DIRECTORIES:
        for path in sorted((_SOURCE_ROOT / directory).rglob("*.py")):
            digest.update(path.read_bytes())
    try:
        lines = Path("/proc/cpuinfo").read_text().splitlines()
    except OSError:
        lines = []
    cpu_models = (
        line.partition(":")[2] for line in lines if line.startswith(("model name", "CPU part"))
    )
    return {
        "hallservo": version("hallservo"),
        "code": digest.hexdigest()[:12],
        "python": platform.python_version(),
        **{name: version(name) for name in _NUMERICAL_LIBRARIES},
        "processor": platform.machine() + next(cpu_models, ""),
    }


@dataclasses.dataclass(frozen=True)
class RecordingHeader:
    axis_name: str
    reason: str
    """The trigger: a fault name, `LOOP_DIED`, `request`, `run` or `live`."""
    tick: int | None
    """The index of the tick that triggered the recording."""
    epoch_ns: int
    """The offset from a tick's `time_ns` to Unix time."""
    rate_hz: float
    sensor_count: int
    simulated: bool
    build: dict[str, str]
    setup: EncodedColumn
    """The encoded `AxisConfig`."""
    configuration: str
    """The settings as YAML, including defaults."""
    format_version: int = FORMAT_VERSION
    """The version that the entries were written in. `setup` has already been migrated."""

    @cached_property
    def decoded_axis_config(self) -> dict[str, Any]:
        return dict(ColumnDecoder().decode_value(self.setup))

    def encode_metadata(self) -> dict[str, str]:
        """Return the MCAP metadata: every field except the two attachments, each as JSON."""
        metadata = {
            "format": self.format_version,
            "axis": self.axis_name,
            "reason": self.reason,
            "tick": self.tick,
            "epoch_ns": self.epoch_ns,
            "rate_hz": self.rate_hz,
            "sensors": self.sensor_count,
            "simulated": self.simulated,
            "build": self.build,
        }
        return {name: json.dumps(value) for name, value in metadata.items()}

    @classmethod
    def from_metadata(
        cls, metadata: dict[str, str], axis_config: EncodedColumn, configuration: str
    ) -> "RecordingHeader":
        values = {name: json.loads(text) for name, text in metadata.items()}
        format_version = int(values["format"])
        return cls(
            axis_name=str(values["axis"]),
            reason=str(values["reason"]),
            tick=None if values["tick"] is None else int(values["tick"]),
            epoch_ns=int(values["epoch_ns"]),
            rate_hz=float(values["rate_hz"]),
            sensor_count=int(values["sensors"]),
            simulated=bool(values["simulated"]),
            build=dict(values["build"]),
            setup=migrate_column(axis_config, 1, format_version),
            configuration=configuration,
            format_version=format_version,
        )


def dump_settings_yaml(settings: Settings) -> str:
    values = json.loads(json.dumps(dataclasses.asdict(settings), default=str))
    return yaml.safe_dump(values, sort_keys=False, allow_unicode=True)


def create_recording_header(
    axis_name: str, settings: Settings, axis_config: AxisConfig
) -> RecordingHeader:
    return RecordingHeader(
        axis_name,
        reason="run",
        tick=None,
        epoch_ns=0,
        rate_hz=settings.loop.rate_hz,
        sensor_count=settings.hall.sensor_count,
        simulated=settings.simulated,
        build=get_build_info(),
        setup=encode_column([axis_config]),
        configuration=dump_settings_yaml(settings),
    )
