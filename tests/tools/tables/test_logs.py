"""Units and ambiguous columns in air logs, ranging logs and the input of `locate`."""

import csv
from pathlib import Path

import numpy as np
import pytest

from controller.errors import HallservoError
from models.position.estimation.estimator import HallPositionEstimator
from models.position.model import load_bundled_model
from tools.tables.air_log import read_air_log
from tools.tables.ranging_log import read_ranging_log
from tools.tables.ranging_output import print_corrected_log


def write_file(directory, text):
    (directory / "log.csv").write_text(text, encoding="cp1252")
    return directory / "log.csv"


@pytest.mark.parametrize(
    "text",
    [
        "temperature,humidity,time\n20,50,5830\n",
        "temperature (°F),humidity (%),time (ms)\n68,50,5.83\n",
        "Temperature;Humidity;Time\nK;%RH;s\n293,15;50 %;0,00583\n",
        "time,temperature (°C),humidity,echo (µs)\n1772443800,20,50,5830\n",
        "time,temperature,humidity,time_us\n09:30:00,20,50%,5830\n",
    ],
)
def test_an_air_log_is_converted_from_the_units_in_its_headings(tmp_path, text):
    np.testing.assert_allclose(read_air_log(write_file(tmp_path, text)), [[20, 50, 5830]])


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("time,temperature,humidity,time (µs)\n600,20,50,5830\n", "2 columns could be echo_time"),
        ("time,temperature,humidity,width\n1772443800,20,50,5830\n", "no echo time"),
        ("temperature,humidity,time\n20,50,5.83\n", "no echo time"),
        ("temperature,humidity,time\n68,50,5830\n", "°C, °F or K"),
        ("temperature,humidity,time\n20,0.5,5830\n", "Give it in %"),
        ("temperature,humidity,time (ticks)\n20,50,5830\n", "the unit of time_ticks"),
    ],
)
def test_an_ambiguous_air_log_is_rejected(tmp_path, text, cause):
    with pytest.raises(HallservoError, match=f"log.csv:1: .*{cause}"):
        read_air_log(write_file(tmp_path, text))


@pytest.mark.parametrize(
    "header", ["frame,row,col,Distance (cm),true_m", "frame,row,col,distance,true\n#,-,-,cm,m"]
)
def test_a_ranging_log_is_read_and_printed_in_millimetres(tmp_path, capsys, header):
    log = read_ranging_log(write_file(tmp_path, f"{header}\n0,0,0,90.5,0.9\n"), with_truth=True)
    assert (log.distance_mm.tolist(), log.true_mm.tolist()) == ([905], [900])
    print_corrected_log(log, log.distance_mm)
    assert next(csv.DictReader(capsys.readouterr().out.splitlines()))["distance_mm"] == "905"


def test_locate_skips_a_units_row_and_quotes_its_cells(cli, monkeypatch):
    Path("m.onnx").write_bytes(load_bundled_model().content)
    rows = [[f"hall{number}_v" for number in range(1, 10)], ["Volts"] * 9, ["2.5"] * 9]
    Path("rows.csv").write_text("\n".join(map(",".join, rows)))
    message = 'hall1, hall2 are "swapped"'
    measurement = (np.nan, False, np.nan, message, 3, 0.0)
    monkeypatch.setattr(HallPositionEstimator, "estimate_position", lambda *_: measurement)
    _, *output_rows = csv.reader(cli("locate", "m.onnx", "rows.csv").stdout.splitlines())
    assert output_rows == [["nan", "0", "nan", "0.00", "hall1 hall2", message]]
