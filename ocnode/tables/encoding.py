"""The bytes of a text file, as UTF-8."""

import gzip
from pathlib import Path

import chardet

from ocnode.errors import OcnodeError, notify
from ocnode.tables.format import MAX_BYTES, check_size

ENCODINGS = ["ascii", "utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "cp1252"]
_REMEDY = "name its encoding, as in data.format.encoding=cp1251"


def read_utf8(path: Path, encoding: str | None) -> bytes:
    content = _read_bytes(path)
    window = chardet.DEFAULT_MAX_BYTES if content.isascii() else len(content) + 1
    found = (
        encoding
        or chardet.detect(content, max_bytes=window, include_encodings=ENCODINGS)["encoding"]
    )
    if not encoding and found in ("ascii", "utf-8"):
        return content
    try:
        if found is None:
            raise UnicodeError("it holds binary data")
        text = content.decode(found)
    except (UnicodeError, LookupError) as error:
        raise OcnodeError(
            f"{path} could not be read as text: {error}. Save it as UTF-8, or {_REMEDY}."
        ) from error
    if not encoding and found == "Windows-1252" and not text.isascii():
        notify(
            f"{path} is not UTF-8 and was read as {found}. If its letters look wrong, {_REMEDY}."
        )
    return text.removeprefix("\ufeff").encode()


def _read_bytes(path: Path) -> bytes:
    if path.suffix.lower() != ".gz":
        check_size(path, size=path.stat().st_size)
        return path.read_bytes()
    with gzip.open(path) as file:
        # Seeking unpacks without keeping anything, so an oversized archive costs no memory.
        check_size(path, size=file.seek(MAX_BYTES + 1))
        file.seek(0)
        return file.read()
