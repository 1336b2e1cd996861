"""Format detection and error messages of the table reader."""

from unittest import mock

import numpy as np
import openpyxl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.errors import HallservoError
from tools.tables import source
from tools.tables.reader import open_table
from tools.tables.units import TO_MILLIMETRES


def read_table(directory, text, encoding="utf-8"):
    (directory / "t.csv").write_bytes(text.encode(encoding))
    return read_file(directory / "t.csv")


def read_file(path):
    table = open_table(
        path,
        lambda names: any(n.startswith("position") for n in names) and len(names) > 1,
        "position_mm",
    )
    columns = [
        table.select_column(table.find_columns("position", TO_MILLIMETRES), "position_mm"),
        table.select_column(table.find_columns("hall1", {"mt": (1, 0)}), "hall1_mt"),
    ]
    return table.read_all(columns, 100_000, "").values


@pytest.mark.parametrize(
    "text",
    [
        "position_mm,hall1_mt\n0.5,-2\n1234.25,3\n",
        "\ufeffPosition (mm);Hall 1 [mT]\r\n0,5;-2\r\n\r\n;\r\n1.234,25;3\r\n",
        'Sweep of Monday\n\nhall1_mt,position_mm,\n-2,"0,5",\n3,"1 234,25",\n',
        "position_mm\thall1_mt\n# warm\n0.5\t−2\nposition_mm\thall1_mt\n1,234.25\t3",
        "  position_mm   hall1_mt\n  5e-1   -2\n  1234.25  +3\n",
        "Position (mm)  Hall 1 (mT)\n-----  -----\n0.5  -2\n1234.25  3\n",
        "position,hall1\n\nmm,mT\n0.5 mm,-2\nposition,hall1\nmm,mT\n1234.25,3mT\nEnd of data\n",
        "note,position_mm,hall1_mt\na,0.5,-2\nb,1234.25,3\nTotal,1234.75,1\n",
        "```csv\nposition_mm,hall1_mt\n0.5,-2\n1234.25,3\n```\n",
        'position_mm,hall1_mt,note\n0.5,-2,"two\nlines"\n1234.25,3\n',
    ],
)
def test_every_text_format_gives_the_same_values(tmp_path, text):
    assert read_table(tmp_path, text).tolist() == [[0.5, -2], [1234.25, 3]]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a,b\n1,2\n", "no header"),
        ("position_mm,hall1_mt\n1,2\n#DIV/0!,3\n", "t.csv:3: position_mm is '#DIV/0!'"),
        ("position_mm,hall1_mt\n0,5,2,5\n", "t.csv:2: this row has 4 cells"),
        ("position_mm,hall1_mt\n1,2\n\n1,oops\n", "t.csv:4: hall1_mt is 'oops'"),
        ('position_mm,hall1_mt\n"1,234",2\n', "'1,234', which has an ambiguous decimal mark"),
        ("position_mm;hall1_mt\n998;2\n1.002;2\n", "t.csv:3: .* an ambiguous decimal mark"),
        ('position_mm,hall1_mt,note\n1,2,"a\n3,4,b\n', "t.csv:2: .* unclosed quote"),
        ("position_mm,hall1_mt\n1,2\npaused\n3,4\n", "t.csv:3: this row is text"),
        ("position_mm,hall1_mt\n1,2\n3\n", "t.csv:3: this row has 1 cells"),
        ("position_mm;hall1_mt\n0,5;2.5\n", "decimal mark ','"),
        ("position_mm,hall1_mt,Hall1_mT\n1,2,3\n", "2 columns could be hall1_mt"),
    ],
)
def test_an_invalid_table_is_rejected_with_its_line_number(tmp_path, text, message):
    with pytest.raises(HallservoError, match=message):
        read_table(tmp_path, text)


HEADER = "Position (µm),Hall 1 (mT)\n"


@pytest.mark.parametrize("row_count", [1, 3000])
@pytest.mark.parametrize("title", ["", "Prüfstand – 20 °C\n"])
@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
)
def test_the_micro_sign_is_decoded_in_every_encoding(tmp_path, encoding, title, row_count):
    values = read_table(tmp_path, title + HEADER + "500,-2\n" * row_count, encoding)
    assert values.tolist() == [[0.5, -2]] * row_count


@pytest.mark.parametrize("unit", ["?m", "\ufffdm", "Âµm"])
def test_a_damaged_micro_sign_is_not_read_as_metres(tmp_path, unit):
    with pytest.raises(HallservoError, match=r"t\.csv:1: the unit of position_.* is not known"):
        read_table(tmp_path, f"Position ({unit}),Hall 1 (mT)\n500,-2\n")


def test_a_workbook_is_read_from_the_sheet_that_has_the_table(tmp_path):
    workbook = openpyxl.Workbook()
    workbook.active.append(["Notes", 3])
    sheet = workbook.create_sheet("Sweep")
    for row in [["Rig 4"], [], ["Position\n(µm)", "Hall 1 (mT)"], [500, -2.125], ["1500", 3.125]]:
        sheet.append(row)
    workbook.save(tmp_path / "t.xlsx")
    assert read_file(tmp_path / "t.xlsx").tolist() == [[0.5, -2.125], [1.5, 3.125]]
    sheet.append([1, "oops"])
    workbook.save(tmp_path / "t.xlsx")
    with pytest.raises(HallservoError, match=r"t\.xlsx:6: hall1_mt is 'oops'"):
        read_file(tmp_path / "t.xlsx")
    (tmp_path / "t.xlsx").write_bytes((tmp_path / "t.xlsx").read_bytes()[:900])
    with pytest.raises(HallservoError, match="cannot be read as a workbook"):
        read_file(tmp_path / "t.xlsx")


@given(
    rows=st.lists(st.tuples(*[st.integers(-(10**8), 10**8)] * 2), min_size=1, max_size=20),
    separator=st.sampled_from(",;\t| "),
    has_decimal_commas=st.booleans(),
    has_units_row=st.booleans(),
    title=st.sampled_from(["", "Run 7\n\n", "# position_mm in 2026\n"]),
    line_end=st.sampled_from(["\n", "\r\n", "\r", "\n\n"]),
    block_chars=st.integers(1, 200),
)
def test_the_values_are_independent_of_the_format_and_the_block_size(
    tmp_path_factory,
    rows,
    separator,
    has_decimal_commas,
    has_units_row,
    title,
    line_end,
    block_chars,
):
    expected = np.array(rows) / 1e4
    lines = [f"{position:.4f}:{field:.4f}" for position, field in expected]
    if has_decimal_commas and separator != ",":
        lines = [line.replace(".", ",") for line in lines]
    header = ["POSITION:Hall1", "mm:[mT]"] if has_units_row else ["position_mm:hall1_mt"]
    text = title + line_end.join(header + lines).replace(":", separator)
    with mock.patch.object(source, "_BLOCK_CHARS", block_chars):
        np.testing.assert_array_equal(read_table(tmp_path_factory.getbasetemp(), text), expected)


def test_the_row_limit_is_checked_before_any_row_is_parsed(tmp_path):
    with pytest.raises(HallservoError, match="over 100,000 rows"):
        read_table(tmp_path, HEADER + "1,oops\n" * 100_001)
    assert len(read_table(tmp_path, HEADER + "1,2\n" * 100_000 + ",\n\n# end\n")) == 100_000
