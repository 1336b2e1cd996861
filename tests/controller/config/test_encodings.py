"""A configuration has the same meaning in every encoding, also after installation."""

from pathlib import Path

import pytest

from controller.config.yaml_parser import YamlDocument
from controller.storage.text_encoding import decode_text, read_text
from tools.install.axis_files import _replace_yaml_paths

CONFIG_TEXT = "# 5 µm\nfiles:\n\u00a0\u00a0state: old\n  gains: größe.yaml\n"
ENCODINGS = ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]


@pytest.mark.parametrize("encoding", ENCODINGS)
def test_text_is_decoded(tmp_path, encoding):
    (tmp_path / "a.yaml").write_text(CONFIG_TEXT, encoding=encoding)
    assert read_text(tmp_path / "a.yaml", 1000) == CONFIG_TEXT


@pytest.mark.parametrize("state_path", ["/var/x", "/var/ось"])
@pytest.mark.parametrize("encoding", ENCODINGS)
def test_installation_changes_only_the_paths(encoding, state_path):
    content = _replace_yaml_paths(CONFIG_TEXT.encode(encoding), {"files.state": Path(state_path)})
    values = YamlDocument(decode_text(content), "a.yaml").values
    assert values == {"files": {"state": state_path, "gains": "größe.yaml"}}
