"""`hallservo stop` must load no third-party library, because start-up delays the stop."""

import subprocess
import sys


def test_stop_imports_no_third_party_library(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_RUNTIME_DIR", str(tmp_path))
    command = [sys.executable, "-X", "importtime", "-m", "tools", "stop", "--axis", "absent-axis"]
    stderr = subprocess.run(command, capture_output=True, text=True, check=False).stderr
    assert "No axis named absent-axis" in stderr
    modules = {line.rpartition("|")[2].strip() for line in stderr.splitlines()}
    assert "tools.stop_axes" in modules
    assert not modules & {"typer", "pydantic", "numpy", "chardet"}
