"""Fixtures and settings shared by all tests."""

import os

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
os.environ["OPENBLAS_NUM_THREADS"] = "1"

import json
import signal
from pathlib import Path
from typing import NamedTuple

import pytest
from hypothesis import settings

from tools.cli import main

# A background job inherits SIG_IGN for SIGINT, but some tests need that signal.
signal.signal(signal.SIGINT, signal.default_int_handler)
settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=60, database=None)
settings.load_profile("seeded")


class CliResult(NamedTuple):
    exit_code: int
    stdout: str
    stderr: str

    @property
    def json(self):
        assert self.exit_code == 0, self.stderr
        return json.loads(self.stdout)


@pytest.fixture
def cli(capsys, tmp_path, monkeypatch):
    """Runs `hallservo` in this process, in an empty working directory."""
    monkeypatch.chdir(tmp_path)

    def run_cli(*arguments):
        with pytest.raises(SystemExit) as exit_info:
            main([str(argument) for argument in arguments])
        stdout, stderr = capsys.readouterr()
        code = exit_info.value.code
        if isinstance(code, str):
            return CliResult(1, stdout, stderr + code)
        return CliResult(code or 0, stdout, stderr)

    return run_cli


@pytest.fixture
def third_party_directory():
    """Vendors' files and real recordings, which may not be redistributed with the project."""
    directory = Path(__file__).parents[2] / "shared"
    if not (directory / "drives").is_dir():
        pytest.skip("the third-party files are not beside this checkout")
    return directory
