"""Decodes the text files that users write or edit. Nothing else detects an encoding."""

from contextlib import suppress
from pathlib import Path

from controller.storage.files import read_bounded

# Among all encodings, a short cp1252 file with one µ is taken for Thai or Latin-2.
_ENCODINGS = ("utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32", "cp1252")


def detect_encoding(content: bytes) -> str | None:
    """Return the encoding of `content`, or None if it is binary."""
    # Plain UTF-8 needs no detection, which saves the import at start-up.
    with suppress(UnicodeDecodeError):
        if b"\0" not in content and not content.decode().startswith("\ufeff"):
            return "utf-8"
    import chardet

    return chardet.detect(content, include_encodings=_ENCODINGS)["encoding"]


def decode_text(content: bytes) -> str:
    """Invalid bytes become U+FFFD, so that the caller's parser reports their location."""
    return content.decode(detect_encoding(content) or "utf-8", errors="replace")


def read_text(path: Path, max_bytes: int, size_error_message: str | None = None) -> str:
    return decode_text(read_bounded(path, max_bytes, size_error_message))
