"""Trains the collision and ranging tasks, for runs that need both enabled."""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from controller.config.dotted_keys import apply_overrides
from controller.scenarios.collision import train_temporary_model
from controller.scenarios.ranging import calibrate_array
from controller.scenarios.reference_rig import build_paper_settings
from controller.service.session import open_session
from models.position.model import load_bundled_model

_COLLISION_TRAINING_S = 5.0
_RANGING_FRAMES = 20


@contextmanager
def prepare_auxiliary_tasks() -> Iterator[dict[str, dict[str, Any]]]:
    """Train both tasks, and yield the settings overrides that enable each, by task name."""
    with (
        train_temporary_model(0, _COLLISION_TRAINING_S, {}) as model_path,
        tempfile.TemporaryDirectory() as state_directory,
    ):
        state_path = Path(state_directory)
        ranging_overrides = {"ranging.enabled": True, "files.state": state_path}
        settings = apply_overrides(build_paper_settings(), ranging_overrides)
        with open_session(settings, load_bundled_model(), state_directory=state_path) as session:
            calibrate_array(session, _RANGING_FRAMES)
            session.run_for(2.0)
        # With "warn" an alarm cannot end the run, and the detector's cost is the same.
        yield {
            "collision": {"collision.model": model_path, "collision.reaction": "warn"},
            "ranging": ranging_overrides,
        }


def merge_task_overrides(tasks: dict[str, dict[str, Any]]) -> dict[str, Any]:
    """Return the overrides that enable all of `tasks` at once."""
    return {key: value for overrides in tasks.values() for key, value in overrides.items()}
