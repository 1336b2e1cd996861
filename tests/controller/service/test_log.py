"""Tests logging to the journal and to stderr."""

import os
import re
import struct
import sys

from controller.service import log


def parse_journal_entry(entry):
    fields = {}
    while entry:
        name, _, rest = entry.partition(b"\n")
        (size,) = struct.unpack_from("<Q", rest)
        fields[name.decode()], entry = rest[8 : 8 + size].decode(), rest[9 + size :]
    return fields


def create_journal_logger(monkeypatch):
    monkeypatch.setenv("JOURNAL_STREAM", f"{os.fstat(2).st_dev}:{os.fstat(2).st_ino}")
    return log.create_service_logger("rig")


def test_journal_entry_has_structured_fields_and_preserves_newlines(receive_datagrams, monkeypatch):
    create_journal_logger(monkeypatch).error("Failed.", reason="x\nPRIORITY=7")
    assert [parse_journal_entry(entry) for entry in receive_datagrams()] == [
        {
            "MESSAGE": "Failed. reason=x\nPRIORITY=7",
            "PRIORITY": "3",
            "SYSLOG_IDENTIFIER": "hallservo",
            "HALLSERVO_AXIS": "rig",
            "HALLSERVO_REASON": "x\nPRIORITY=7",
        }
    ]


def test_journal_field_names_are_valid_for_any_key(receive_datagrams, monkeypatch):
    details = {"0x60C2 (period)": "1e-3 s", "0x6072 (Größe=" + "x" * 80: 5, "rated_force_n": 2}
    create_journal_logger(monkeypatch).info("drive ready", **details)
    fields = parse_journal_entry(*receive_datagrams())
    assert all(re.fullmatch("[A-Z][A-Z0-9_]{,63}", name) for name in fields) and len(fields) == 7
    assert (fields["HALLSERVO_0X60C2_PERIOD"], fields["HALLSERVO_RATED_FORCE_N"]) == ("1e-3 s", "2")


def test_inherited_journal_stream_variable_logs_to_stderr(receive_datagrams, monkeypatch, capfd):
    monkeypatch.setenv("JOURNAL_STREAM", "1:1")
    log.create_service_logger("rig").info("ready")
    assert "ready" in capfd.readouterr().err and not receive_datagrams()


def test_stalled_journal_drops_entries_and_counts_them(receive_datagrams, monkeypatch):
    logger = create_journal_logger(monkeypatch)
    for _ in range(2000):
        logger.info("state")
    delivered_count = len(receive_datagrams())
    logger.info("state")
    fields = parse_journal_entry(*receive_datagrams())
    assert fields["HALLSERVO_ENTRIES_DROPPED"] == str(2000 - delivered_count)


def test_logging_does_not_block_on_a_full_or_closed_pipe(monkeypatch):
    monkeypatch.delenv("JOURNAL_STREAM", raising=False)
    reader, writer = os.pipe()
    with os.fdopen(writer, "wb", buffering=0) as pipe, monkeypatch.context() as patch:
        patch.setattr(sys, "stderr", pipe)
        logger = log.create_service_logger("rig")
        for _ in range(1000):
            logger.info("x" * 200)
        os.read(reader, 1 << 20)
        logger.info("again")
        assert b"entries_dropped=" in os.read(reader, 1 << 20)
        os.close(reader)
        logger.info("dropped")
