"""Builds and installs the package outside the checkout. Dependencies come from this venv."""

import json
import os
import shutil
import subprocess
import sysconfig
import tarfile
import venv
import zipfile
from pathlib import Path

import matplotlib
import pytest
from hatchling.builders.sdist import SdistBuilder
from hatchling.builders.wheel import WheelBuilder

CHECKOUT = Path(__file__).parents[1]
SOURCES = ("controller", "drivers", "models", "tools", "config", "systemd")


def run_command(*command, **options):
    process = subprocess.run(list(map(str, command)), capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stderr
    return process.stdout


def build_distribution(builder, source, directory):
    return Path(next(builder(str(source)).build(directory=str(directory), versions=["standard"])))


def list_wheel_files(wheel):
    with zipfile.ZipFile(wheel) as archive:
        return set(archive.namelist())


def create_git_repository(directory):
    """Commit a copy of the working tree, so that the test includes uncommitted changes."""
    for name in SOURCES:
        ignore = shutil.ignore_patterns("__pycache__")
        shutil.copytree(CHECKOUT / name, directory / name, symlinks=True, ignore=ignore)
    for name in ("pyproject.toml", "README.md", ".gitignore"):
        shutil.copy(CHECKOUT / name, directory)
    git = ("git", "-C", directory, "-c", "user.name=test", "-c", "user.email=test@example.invalid")
    for command in (["init"], ["add", "."], ["commit", "-m", "Test"]):
        run_command(*git, *command, env={"PATH": os.environ["PATH"]})
    return f"git+file://{directory}"


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    return build_distribution(WheelBuilder, CHECKOUT, tmp_path_factory.mktemp("wheel"))


def test_the_wheel_has_the_data_and_is_the_same_when_built_from_the_sdist(wheel, tmp_path):
    data = [path for name in ("config", "systemd") for path in (CHECKOUT / name).rglob("*.*")]
    wheel_files = list_wheel_files(wheel)
    assert {f"controller/data/{path.relative_to(CHECKOUT)}" for path in data} <= wheel_files
    with tarfile.open(build_distribution(SdistBuilder, CHECKOUT, tmp_path)) as sdist:
        sdist.extraction_filter = getattr(tarfile, "data_filter", None)
        sdist.extractall(tmp_path / "source")
    (source,) = (tmp_path / "source").iterdir()
    assert list_wheel_files(build_distribution(WheelBuilder, source, tmp_path)) == wheel_files


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_the_installed_demo_runs_from_any_directory_and_writes_no_device_id(
    origin, wheel, tmp_path
):
    home, work, prefix = tmp_path / "home", tmp_path / "work", tmp_path / "venv"
    home.mkdir()
    for name in SOURCES:
        (work / name).mkdir(parents=True)
        (work / name / "__init__.py").write_text("raise SystemExit('the wrong package')")
    venv.create(prefix, symlinks=True)
    # .pth files in a directory added by a .pth file are ignored, so the checkout is not importable.
    packages = Path(sysconfig.get_path("purelib", vars={"base": prefix}))
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    python = prefix / "bin/python"
    options = ["--ignore-installed", "--no-index", "--no-deps", "--no-build-isolation"]
    options += ["--no-cache-dir", "--no-compile"]
    source = wheel if origin == "wheel" else create_git_repository(tmp_path / "repository")
    run_command(python, "-m", "pip", "--isolated", "install", *options, source)
    assert (packages / "controller/data/systemd/hallservo@.service").is_file()

    # Rebuilding matplotlib's font cache would take longer than the demo.
    minimal_environment = {
        "HOME": str(home),
        "PATH": os.defpath,
        "MPLCONFIGDIR": matplotlib.get_cachedir(),
    }
    demo_output = run_command(
        prefix / "bin/hallservo", "demo", "--paper", "--json", cwd=work, env=minimal_environment
    )
    assert json.loads(demo_output)["rate_hz"] == 200
    assert 40 < json.loads(demo_output)["tracking_mean_um"] < 110
    assert list(home.iterdir()) == []
