"""Detect the delimiter of a text file. DuckDB's sniffer decides the cases that remain."""

import csv
import io
import re
from itertools import islice
from pathlib import Path
from tempfile import TemporaryDirectory

from ncf.ingest.formats.sql import has_duckdb, run_query
from ncf.ingest.formats.table_detection import NUMBER_OR_DATE, ColumnNamePredicate, find_header_row

DELIMITER_PATTERN = "::|[,;\t|]"
SAMPLE_LINE_COUNT = 200
SNIFF_SQL = """
    SELECT Delimiter
    FROM sniff_csv(?, all_varchar = true, ignore_errors = true, comment = '', max_line_size = ?)
"""


def detect_delimiter(data: bytes, is_column_name: ColumnNamePredicate) -> str:
    """Return the delimiter of the UTF-8 text `data`. A space means any run of spaces and tabs."""
    all_lines = (line.decode().strip("\n") for line in io.BytesIO(data))
    lines = list(islice(filter(str.strip, all_lines), SAMPLE_LINE_COUNT)) or [""]
    header_index = _find_header_line(lines, is_column_name)
    # A title would mislead the sniffer, so start at the header, or else in the middle.
    if header_index is None:
        first_line = lines[0]
        lines = lines[len(lines) // 2 :]
        data_lines = lines
    else:
        first_line = lines[header_index]
        lines = lines[header_index:]
        data_lines = lines[1:]
    if all("::" in line for line in lines):
        return "::"
    if not re.search(DELIMITER_PATTERN, lines[0]):
        return " "
    if _has_mixed_whitespace(data_lines) and not _has_spaces_inside_cells(
        first_line, data_lines, is_column_name
    ):
        return " "
    if all(re.search(r"[^\s,;|]\t[^\s,;|]", line) for line in lines):
        return "\t"
    return _sniff_delimiter(lines) if has_duckdb() else _select_consistent_delimiter(lines)


def _find_header_line(lines: list[str], is_column_name: ColumnNamePredicate) -> int | None:
    """Return the index of the header, found by splitting each line at any candidate delimiter."""
    rows = []
    for line in lines:
        pattern = DELIMITER_PATTERN if re.search(DELIMITER_PATTERN, line) else " "
        rows.append(re.split(pattern, line.replace('"', "")))
    header_index = find_header_row(rows, is_column_name)
    if header_index is not None:
        return header_index
    # One expected name suffices in the first line, unless extra commas suggest that it is a title.
    is_first_line_header = (
        len(rows[0]) > 1
        and any(map(is_column_name, rows[0]))
        and re.search(DELIMITER_PATTERN, lines[0])
        and lines[0].count(",") <= lines[-1].count(",")
    )
    return 0 if is_first_line_header else None


def _has_mixed_whitespace(lines: list[str]) -> bool:
    """Return whether spaces separate cells as tabs do. Spaces inside names and dates do not."""
    if any(re.search(r"[,;|]|\t\t|^\t|\d[-:/.]\d+[-:/.]\d|\d:\d", line) for line in lines):
        return False
    widths_by_whitespace = {len(line.split()) for line in lines}
    widths_by_tab = {len(line.strip().split("\t")) for line in lines}
    if widths_by_whitespace == widths_by_tab:
        return False
    if all(re.search(r"\d", token) for line in lines for token in line.split()):
        return True
    return len(widths_by_whitespace) == 1 and len(widths_by_tab) > 1


def _has_spaces_inside_cells(
    first_line: str, lines: list[str], is_column_name: ColumnNamePredicate
) -> bool:
    """Return whether `lines` form a table when split at tabs, but not at all whitespace.

    `first_line` is the header if the file has one, and otherwise the file's first line.
    """
    rows = [line.split("\t") for line in lines]
    first_row = first_line.split("\t")
    column_count = len(rows[0])
    if column_count < 2 or any(len(row) != column_count for row in rows):
        return False
    token_counts = {len(line.split()) for line in lines}
    if len(first_row) == column_count and not any(map(NUMBER_OR_DATE.fullmatch, first_row)):
        # A header decides, unless it has spaces between column names itself.
        has_joined_names = any(
            not is_column_name(cell) and sum(map(is_column_name, cell.split())) > 1
            for cell in first_row
        )
        if not has_joined_names and (
            sum(map(is_column_name, first_row)) > 1 or token_counts != {len(first_line.split())}
        ):
            return True
    # A user, a tab and then that user's items is the `lists` layout.
    is_list_layout = column_count == 2 and len({row[0] for row in rows}) == len(rows)
    return len(token_counts) > 1 and not is_list_layout


def _select_consistent_delimiter(lines: list[str]) -> str:
    """Return the delimiter with which the most rows have the first row's width, if that is > 1."""

    def rate_delimiter(delimiter: str) -> tuple[bool, float, int]:
        widths = [len(row) for row in csv.reader(lines, delimiter=delimiter)]
        return widths[0] > 1, widths.count(widths[0]) / len(widths), widths[0]

    return max(",;\t|", key=rate_delimiter)


def _sniff_delimiter(lines: list[str]) -> str:
    with TemporaryDirectory() as temporary_directory:
        sample_path = Path(temporary_directory, "sample.csv")
        sample_path.write_text("\n".join(lines) + "\n", "utf-8", newline="\n")
        max_line_bytes = 2 * sample_path.stat().st_size + 99
        return str(run_query(SNIFF_SQL, str(sample_path), max_line_bytes)[0][0].as_py())
