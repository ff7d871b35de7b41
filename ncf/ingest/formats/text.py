"""Read a text file, optionally gzip-compressed, as UTF-8 with LF line endings."""

import codecs
import gzip
import re
import zlib
from typing import NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from ncf.core.arrow import to_numpy
from ncf.core.errors import UserError
from ncf.ingest.errors import AmbiguousInputError
from ncf.ingest.formats.input_files import InputPath, check_size, get_file_size
from ncf.ingest.formats.libraries import require_library
from ncf.ingest.formats.raw_table import build_no_rows_error
from ncf.ingest.settings import SourceSettings

# Display names by codec, in order of preference. Without this restriction, charset_normalizer
# decodes Windows-1252's £ as Ł.
ENCODING_NAMES = {"utf_8": "UTF-8", "utf_16": "UTF-16", "cp1252": "Windows-1252"}
GZIP_CHUNK_BYTES = 1 << 24
MEMORY_PER_BYTE = 4  # the text, its parsed cells, and the converted columns


class DecodedText(NamedTuple):
    data: bytes  # UTF-8 with LF line endings and no byte-order mark
    encoding_name: str  # of the file, for messages


class NumberedLines(NamedTuple):
    lines: pa.Array  # (line_count,) stripped
    line_numbers: np.ndarray  # (line_count,) counted from 1
    encoding_name: str


def read_text(path: InputPath, settings: SourceSettings) -> DecodedText:
    """Return the file's text, decoded by source.encoding or else by the detected encoding."""
    data = _read_bytes(path, settings)
    # "utf_8" is text known to be valid. "utf-8" is the user's setting or the fallback: unverified.
    encoding = settings.encoding or ("utf_8" if data.isascii() else _detect_encoding(data))
    encoding_name = ENCODING_NAMES.get(encoding, encoding)
    invalid_count = _count_invalid_utf8_bytes(data) if encoding in ("cp1252", "utf-8") else 0
    if invalid_count and not settings.encoding:
        raise AmbiguousInputError(
            f"{path} is UTF-8 except for {invalid_count:,} invalid byte(s), the first in line "
            f"{_find_first_invalid_line(data)}. Correct them, or keep them as escapes such as "
            "\\xe9.",
            {"encoding": "utf-8"},
        )
    if invalid_count and encoding == "utf-8":
        data = data.decode(errors="backslashreplace").encode()
        encoding_name = f"UTF-8 with {invalid_count:,} invalid byte(s)"
    try:
        if encoding != "utf_8":
            data = data.decode(encoding).encode()
    except UnicodeError as error:
        raise UserError(
            f"{path} cannot be decoded as {encoding} ({error}). Set source.encoding."
        ) from None
    if b"\0" in data:
        raise UserError(
            f"{path} is not {encoding_name} text: it contains NUL bytes. Save it as CSV, xlsx or "
            "Parquet, or set source.encoding."
        )
    data = data.removeprefix(codecs.BOM_UTF8)
    if b"\r" in data:
        data = data.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return DecodedText(data, encoding_name)


def read_numbered_lines(path: InputPath, settings: SourceSettings) -> NumberedLines:
    """Return the file's non-blank lines with their line numbers."""
    data, encoding_name = read_text(path, settings)
    lines = pc.split_pattern(pa.array([data], pa.large_string()), "\n").values
    lines = pc.ascii_trim_whitespace(lines)
    line_numbers = 1 + np.flatnonzero(to_numpy(pc.binary_length(lines)))
    if not len(line_numbers):
        raise build_no_rows_error(path)
    return NumberedLines(lines.filter(pc.not_equal(lines, "")), line_numbers, encoding_name)


def _count_invalid_utf8_bytes(data: bytes) -> int:
    """Return the number of invalid bytes, or 0 if they outnumber the valid non-ASCII characters.

    In that case the text is in another encoding, and is not damaged UTF-8.
    """
    text = data.decode(errors="ignore")
    invalid_count = len(data) - len(text.encode())
    non_ascii_count = len(text) - len(text.encode("ascii", "ignore"))
    return invalid_count if invalid_count <= non_ascii_count else 0


def _find_first_invalid_line(data: bytes) -> int:
    """Return the number of the first line that is not valid UTF-8."""
    text = data.decode(errors="surrogateescape")
    valid_prefix = re.split("[\udc80-\udcff]", text, maxsplit=1)[0]
    return 1 + valid_prefix.count("\n")


def _detect_encoding(data: bytes) -> str:
    require_library("charset_normalizer", "text that is not Unicode")
    from charset_normalizer import from_bytes

    # Ids are not natural language, so the threshold disables the library's plausibility check.
    matches = from_bytes(
        data, cp_isolation=list(ENCODING_NAMES), threshold=1e9, preemptive_behaviour=False
    )
    candidates = {name for match in matches for name in match.could_be_from_charset}
    return next((name for name in ENCODING_NAMES if name in candidates), "utf-8")


def _read_bytes(path: InputPath, settings: SourceSettings) -> bytes:
    check_size(path, get_file_size(path), MEMORY_PER_BYTE, settings)
    if path.suffix.lower() == ".gz":
        return _read_gzip(path, settings)
    data = path.read_bytes()
    _check_line_lengths(data, path, settings.max_line_bytes)
    return data


def _read_gzip(path: InputPath, settings: SourceSettings) -> bytes:
    """Return the decompressed bytes, checking the limits after each chunk."""
    chunks = []
    byte_count = 0
    unchecked_tail = b""
    try:
        with path.open("rb") as compressed_file, gzip.open(compressed_file) as file:
            while chunk := file.read(GZIP_CHUNK_BYTES):
                chunks.append(chunk)
                byte_count += len(chunk)
                check_size(path, byte_count, MEMORY_PER_BYTE - 1, settings)
                unchecked_tail = _check_line_lengths(
                    unchecked_tail + chunk, path, settings.max_line_bytes
                )
    except (gzip.BadGzipFile, zlib.error, EOFError) as error:
        raise UserError(
            f"{path} is not a complete gzip file ({error}). Copy or download it again."
        ) from None
    return b"".join(chunks)


def _check_line_lengths(data: bytes, path: InputPath, max_line_bytes: int) -> bytes:
    """Raise a UserError if a line is too long, and return the tail that a next chunk continues.

    The tail starts at the beginning of a line and has at most `max_line_bytes` bytes.
    """
    start = 0
    while len(data) - start > max_line_bytes:
        stop = start + max_line_bytes + 1
        last_line_end = max(data.rfind(b"\n", start, stop), data.rfind(b"\r", start, stop))
        if last_line_end < 0:
            raise UserError(
                f"{path} has a line longer than {max_line_bytes:,} bytes. If it is a table with "
                "one row per line, increase source.max_line_bytes."
            )
        start = last_line_end + 1
    return data[start:]
