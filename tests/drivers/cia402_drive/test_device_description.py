"""The EDS parser: vendor dialects, corrupt files, and agreement with the canopen library."""

import random
import re
from contextlib import suppress

import canopen
import pytest
from hypothesis import given
from hypothesis import strategies as st

from controller.commissioning.diagnostics.drive_probe import assess_drive
from controller.config.settings import Settings
from controller.storage.eds_file import MAX_EDS_BYTES, load_device_description
from controller.storage.text_encoding import decode_text
from drivers.canopen_stack.objects import DataType, make_key
from drivers.cia402_drive import device_description
from drivers.cia402_drive.device_description import parse_device_description
from drivers.cia402_drive.object_source import ObjectSource
from drivers.errors import DeviceError
from tests.drivers.cia402_drive.eds_samples import EDS_SAMPLES, build_eds

MINIMAL_EDS = """\
[DeviceInfo]
VendorName=Acme
VendorNumber=0x99
[1400]
ObjectType=0x9
SubNumber=1
[1400sub1]
ParameterName=COB-ID
DataType=0x0007
AccessType=rw
DefaultValue=$NODEID+0x200
[60C2sub2]
DataType=0x0002
AccessType=ro
DefaultValue=-3
[6071]
ParameterName=Target torque
ObjectType=0x7
DataType=0x0003
AccessType=rww
DefaultValue=0
PDOMapping=1
LowLimit=-2000
HighLimit=2000
"""


def parse_eds(text):
    content = text if isinstance(text, bytes) else text.encode()
    return parse_device_description(decode_text(content), "drive.eds", 5)


def test_a_plain_file_gives_types_access_limits_and_values():
    description = parse_eds(MINIMAL_EDS)
    torque = description.entries[make_key(0x6071)]
    assert (torque.data_type, torque.access, torque.mappable) == (DataType.I16, "rw", True)
    assert (torque.min_value, torque.max_value) == (-2000, 2000)
    assert description.entries[make_key(0x1400, 1)].default == 0x205
    assert description.entries[make_key(0x60C2, 2)].default == -3
    assert (description.vendor, description.entries[make_key(0x1018, 1)].default) == ("Acme", 0x99)


SYNTAX_VARIANTS = {
    "lower-case keys": lambda t: re.sub(r"(?m)^\w+=", lambda m: m[0].lower(), t),
    "upper-case keys and sections": lambda t: re.sub(r"(?m)^[^=]*", lambda m: m[0].upper(), t),
    "upper-case access": lambda t: t.replace("=rww", "=RWW"),
    "leading zeros": lambda t: t.replace("=0x0007", "=007").replace("Mapping=1", "Mapping=001"),
    "decimal": lambda t: t.replace("0x200", "512").replace("=0x0003", "=3"),
    "octal": lambda t: t.replace("0x200", "01000"),
    "a spaced node id": lambda t: t.replace("$NODEID+0x200", "$NodeID + 0x200"),
    "the node id last": lambda t: t.replace("$NODEID+0x200", "0x200+$NODEID"),
    "two's complement": lambda t: t.replace("-2000", "0xF830").replace("=-3", "=0xFD"),
    "CRLF and a BOM": lambda t: "\ufeff" + t.replace("\n", "\r\n"),
    "CR alone": lambda t: t.replace("\n", "\r"),
    "indents and spaces": lambda t: t.replace("\n", "  \n\t").replace("=", " = "),
    "a title and stray lines": lambda t: "Acme 100%\nx=1\n" + t.replace("[6071]", "??\n[6071]"),
    "comments": lambda t: t.replace("=2000", "=2000;rated\n;HighLimit=1").replace("]", "] ; x"),
    "quoted values": lambda t: re.sub("=(.*)", r'="\1"', t),
    "Latin-1": lambda t: (t + "[Comments]\nLine1=5 µm\n").encode("latin-1"),
    "UTF-16": lambda t: t.encode("utf-16"),
    "a duplicate section": lambda t: t + "[6071]\nPDOMapping=1\n",
    "no ObjectType": lambda t: re.sub("ObjectType=.*\n", "", t),
    "a padded sub-index": lambda t: t.replace("sub1", "Sub01"),
    "a DCF's value": lambda t: t.replace("Value=-3", "Value=-6\nParameterValue=-3"),
    "an empty DCF value": lambda t: t.replace("Value=-3", "Value=-3\nParameterValue="),
    "unsupported data types": lambda t: t + "[2000]\nDataType=0x1B\n[2001]\nDataType=0xF\n",
}


@pytest.mark.parametrize("variant", SYNTAX_VARIANTS)
def test_vendor_syntax_variants_parse_identically(variant):
    assert parse_eds(SYNTAX_VARIANTS[variant](MINIMAL_EDS)) == parse_eds(MINIMAL_EDS)


def test_a_value_that_is_missing_or_does_not_fit_is_unknown_and_not_zero():
    for value_text in ("", "n/a", "0x1FFFF"):
        text = MINIMAL_EDS.replace("DefaultValue=0\n", f"DefaultValue={value_text}\n")
        assert parse_eds(text).entries[make_key(0x6071)].default is None


def test_zero_limits_are_ignored():
    text = MINIMAL_EDS.replace("=-2000", "=0").replace("=2000", "=0")
    torque = parse_eds(text).entries[make_key(0x6071)]
    assert (torque.min_value, torque.max_value) == (None, None)


def test_compact_arrays_and_compact_pdos_are_expanded():
    text = "[DeviceInfo]\nCompactPDO=3\nGranularity=8\nNrOfRXPDO=2\nNrOfTXPDO=0\n"
    text += "[1016]\nObjectType=8\nDataType=7\nAccessType=rw\nCompactSubObj=2\n[1016Value]\n2=9\n"
    entries = parse_eds(text).entries
    assert [entries[make_key(0x1016, sub)].default for sub in range(3)] == [2, None, 9]
    assert entries[make_key(0x1400, 1)].default & 0x7FF == 0x205
    assert entries[make_key(0x1600, 2)].access == "rw"
    assert make_key(0x1800, 1) not in entries


@pytest.mark.parametrize("content", [b"", b"<xml/>", bytes(range(256))])
def test_non_eds_content_is_rejected_with_the_file_name(content):
    with pytest.raises(DeviceError, match=r"drive\.eds describes no objects"):
        parse_eds(content)


def test_oversized_files_are_rejected(tmp_path, monkeypatch):
    monkeypatch.setattr(device_description, "_MAX_ENTRIES", 300)
    with pytest.raises(DeviceError, match="has over 300 entries"):
        parse_eds("".join(f"[200{n}]\nDataType=7\nCompactSubObj=254\n" for n in range(3)))
    (tmp_path / "big.eds").write_bytes(bytes(MAX_EDS_BYTES + 1))
    with pytest.raises(DeviceError, match="is over 8 MB"):
        load_device_description(tmp_path / "big.eds", 1)


LINES = [line for line in EDS_SAMPLES["fixed PDOs"].splitlines() if "Name" not in line]
CORRUPT_LINES = [
    "",
    "[",
    "DataType=9",
    "DataType=8",
    "DataType=2",
    "DefaultValue=255",
    "DefaultValue=-1",
    "AccessType=ro",
    "CompactSubObj=3",
    "ObjectType=9",
    "DefaultValue=1e999",
    "HighLimit=-5",
]


@pytest.mark.parametrize("seed", range(12))
def test_a_corrupt_file_yields_a_result_or_a_device_error(seed):
    rng = random.Random(seed)
    text = "\n".join(
        rng.choice(CORRUPT_LINES) if rng.random() < seed / 40 else line for line in LINES
    )
    with suppress(DeviceError):
        assessment = assess_drive(ObjectSource(parse_eds(text)), Settings())
        assert assessment.reason
        assert assessment.usable == (assessment.mode is not None)


@given(st.text("0123456789abcdefxX+-$NODEI ;._", max_size=12))
def test_any_text_for_a_value_is_unknown_or_fits_its_type(text):
    description = parse_eds(f"[6071]\nDataType=3\nDefaultValue={text}\n")
    value = description.entries[make_key(0x6071)].default
    assert value is None or -32768 <= value <= 32767


def test_parsed_entries_match_the_canopen_library(third_party_directory, tmp_path):
    generated_path = tmp_path / "generated.eds"
    generated_path.write_text(build_eds())
    names = ("faulhaber_3150_68B.eds", "elmo_gold.dcf", "maxon_epos4.dcf", "pilz_prbt.dcf")
    vendor_paths = [third_party_directory / "drives" / name for name in names]
    for path in [generated_path, *vendor_paths]:
        reference, compared_count = canopen.import_od(str(path), 5), 0
        for entry_key, entry in load_device_description(path, 5).entries.items():
            variable = reference.get_variable(*divmod(entry_key, 256))
            assert entry.data_type == variable.data_type
            assert entry.mappable == variable.pdo_mappable or entry.data_type is DataType.TEXT
            assert (entry.access == "rw") == variable.writable
            value = variable.default if variable.value is None else variable.value
            if isinstance(value, int) and entry.default is not None:
                assert (entry.default - value) % 256**entry.size == 0
                compared_count += 1
        assert compared_count > 40
