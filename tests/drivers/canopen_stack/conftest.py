import pytest

from tests.drivers.canopen_stack.node_fixture import NodeFixture


@pytest.fixture
def device():
    return NodeFixture()
