"""The GPIO backends against mocks of gpiod and RPi.GPIO."""

import sys
from types import SimpleNamespace
from unittest.mock import MagicMock, create_autospec

import pytest

from drivers.errors import DeviceError
from drivers.linux import gpio
from drivers.linux.gpio import GpioEdge, LinuxGpio

gpiod = pytest.importorskip("gpiod")


@pytest.fixture
def request_lines(monkeypatch):
    request = create_autospec(gpiod.LineRequest, instance=True)
    monkeypatch.setattr(gpiod, "request_lines", create_autospec(gpiod.request_lines))
    gpiod.request_lines.return_value = request
    return gpiod.request_lines


def test_gpiod_edges_keep_the_kernels_time_and_an_empty_queue_is_never_read(request_lines):
    inputs, request = LinuxGpio("chip").request_inputs([24]), request_lines.return_value
    settings = request_lines.call_args.kwargs["config"][24]
    assert settings.edge_detection == gpiod.line.Edge.BOTH
    assert settings.bias == gpiod.line.Bias.PULL_DOWN
    request.wait_edge_events.return_value = False
    assert not inputs.read_edges()
    request.read_edge_events.assert_not_called()
    request.wait_edge_events.return_value = True
    rising = gpiod.EdgeEvent.Type.RISING_EDGE.value
    request.read_edge_events.return_value = [gpiod.EdgeEvent(rising, 123, 24, 1, 1)]
    assert inputs.read_edges() == [GpioEdge(24, True, 123)]


def test_gpiod_outputs_start_at_their_idle_levels(request_lines):
    LinuxGpio("chip").request_outputs({22: True, 23: False}).write_levels({23: True})
    config, value = request_lines.call_args.kwargs["config"], gpiod.line.Value
    assert [config[line].output_value for line in (22, 23)] == [value.ACTIVE, value.INACTIVE]
    request_lines.return_value.set_values.assert_called_once_with({23: value.ACTIVE})


def test_a_missing_chip_raises_with_a_remedy(tmp_path, monkeypatch):
    with pytest.raises(DeviceError, match=r"gpiochip9 cannot be opened.*gpioinfo"):
        LinuxGpio(str(tmp_path / "gpiochip9")).request_inputs([24])
    monkeypatch.setattr(gpio, "_DEVICE_DIRECTORY", tmp_path)
    with pytest.raises(DeviceError, match="No Raspberry Pi GPIO chip"):
        LinuxGpio().request_inputs([24])


def test_the_header_chip_is_selected_by_label(tmp_path, monkeypatch):
    def open_chip(path):
        mock_chip = MagicMock()
        mock_chip.__enter__().get_info().label = "pinctrl-rp1" if path.endswith("4") else "other"
        return mock_chip

    for number in (0, 4):
        (tmp_path / f"gpiochip{number}").touch()
    monkeypatch.setattr(gpio, "_DEVICE_DIRECTORY", tmp_path)
    monkeypatch.setattr(gpiod, "Chip", open_chip)
    assert gpio.find_header_chip() == str(tmp_path / "gpiochip4")


@pytest.fixture
def rpi_gpio(monkeypatch):
    library = MagicMock()
    monkeypatch.setitem(sys.modules, "RPi", SimpleNamespace(GPIO=library))
    monkeypatch.setitem(sys.modules, "RPi.GPIO", library)
    return library


def test_rpi_gpio_drives_outputs_and_releases_only_its_own(rpi_gpio):
    outputs = LinuxGpio(output_backend="rpi_gpio").request_outputs({22: True})
    outputs.write_levels({22: False})
    outputs.close()
    rpi_gpio.setup.assert_called_once_with(22, rpi_gpio.OUT, initial=True)
    rpi_gpio.output.assert_called_once_with([22], [False])
    rpi_gpio.cleanup.assert_called_once_with([22])


def test_rpi_gpio_on_a_pi_5_names_the_backend_that_works(rpi_gpio):
    rpi_gpio.setup.side_effect = RuntimeError("Cannot determine SOC peripheral base address")
    with pytest.raises(DeviceError, match="Use the backend `gpiod`"):
        LinuxGpio(output_backend="rpi_gpio").request_outputs({22: True})
