from tests.controller.recording.fixtures import (  # noqa: F401
    collision_recording,
    full_run_recording,
)
