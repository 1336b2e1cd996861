"""Fixtures for the scenarios, which run a complete axis against the simulator."""

import pytest

from tests.scenarios.harness import open_axis_fixture


@pytest.fixture
def axis():
    with open_axis_fixture() as axis_fixture:
        yield axis_fixture
