"""Format a run table as text, Markdown, LaTeX or CSV, escaping the user's text for each."""

import csv
import io
import json
from collections.abc import Callable
from typing import NamedTuple

from tabulate import LATEX_ESCAPE_RULES, tabulate

from ncf.core.arrow import build_string_array
from ncf.core.csv_escaping import escape_csv_formulas
from ncf.protocol.metrics import MIN_RELIABLE_USERS
from ncf.results import keys
from ncf.results.aggregation import count_ranked_users
from ncf.results.escaping import escape_markdown, replace_unprintable
from ncf.results.records import CELL_KEYS, serialize_cell
from ncf.results.run_table import BEST, NOT_CLEARLY_WORSE, Cell, Row, RunTable

# After the \\ that ends a row, LaTeX would read a [ as the start of an optional argument.
LATEX_ESCAPES = LATEX_ESCAPE_RULES | {"[": "{[}"}


class TableFormat(NamedTuple):
    tabulate_format: str
    escape: Callable[[str], str]
    mark_templates: dict[str, str]  # by Cell.mark
    deviation_template: str = "{} ± {}"
    note_template: str = "{}"


def _escape_latex(text: str) -> str:
    return "".join(LATEX_ESCAPES.get(character, character) for character in text)


TABLE_FORMATS = {
    "text": TableFormat("simple", str, {BEST: "{}**", NOT_CLEARLY_WORSE: "{}*"}, "{} +-{}"),
    "md": TableFormat("github", escape_markdown, {BEST: "**{}**", NOT_CLEARLY_WORSE: "_{}_"}),
    "latex": TableFormat(
        "latex_raw",
        _escape_latex,
        {BEST: r"\textbf{{{}}}", NOT_CLEARLY_WORSE: r"\underline{{{}}}"},
        deviation_template=r"{} $\pm$ {}",
        note_template="% {}",
    ),
}


def format_table(table: RunTable, format_name: str, split_name: str) -> str:
    """Return the table and its legend in one of TABLE_FORMATS."""
    table_format = TABLE_FORMATS[format_name]
    headers = _list_label_headers(table) + [name.label for name in table.metric_names]
    rows = []
    for row in table.rows:
        labels = [table_format.escape(label) for label in _format_labels(table, row)]
        cells = [_format_cell(row.cells.get(name), table_format) for name in table.metric_names]
        rows.append(labels + cells)
    escaped_headers = [table_format.escape(header) for header in headers]
    grid = tabulate(rows, escaped_headers, table_format.tabulate_format, disable_numparse=True)

    best_example = table_format.mark_templates[BEST].format("x")
    not_worse_example = table_format.mark_templates[NOT_CLEARLY_WORSE].format("x")
    notes = [
        f"On {split_name}: the mean, any standard deviation over seeds, and a 95% interval over "
        "users.",
        f"Among rows with the same held-out items, {best_example} is {BEST} and "
        f"{not_worse_example} is {NOT_CLEARLY_WORSE}.",
    ]
    if table.segmentation_name:
        notes.append(
            f"Marks compare rows within a segment of at least {MIN_RELIABLE_USERS} users, and hold "
            "for all segments together."
        )
    return "\n".join([grid, "", *map(table_format.note_template.format, notes)])


def format_csv(table: RunTable) -> str:
    """Return the table as CSV, with one column for each metric and each of CELL_KEYS."""
    headers = _list_label_headers(table)
    for name in table.metric_names:
        prefix = f"{name.ranking}.{name.metric}"
        headers += [prefix if key == keys.MEAN else f"{prefix} {key}" for key in CELL_KEYS]
    buffer = io.StringIO()
    writer = csv.writer(buffer, lineterminator="\n")
    writer.writerow(_escape_formulas(headers))
    for row in table.rows:
        values: list[object] = [*_escape_formulas(_format_labels(table, row))]
        for name in table.metric_names:
            values += serialize_cell(row.cells.get(name)).values()
        writer.writerow(values)
    return buffer.getvalue().rstrip("\n")


def format_param(row: Row, key: str) -> str:
    """Return the row's value of a param as one printable line, or "" if the row has none."""
    value = row.params.get(key, "")
    text = value if isinstance(value, str) else json.dumps(value, default=str, ensure_ascii=False)
    return replace_unprintable(text)


def _list_label_headers(table: RunTable) -> list[str]:
    return [
        *table.label_keys,
        keys.MODEL,
        keys.SEEDS,
        *([keys.USER_COUNTS] if table.segmentation_name else []),
    ]


def _format_labels(table: RunTable, row: Row) -> list[str]:
    """Return the row's value under each of `_list_label_headers`."""
    param_labels = [format_param(row, key) for key in table.label_keys]
    labels = [*param_labels, row.model, str(len(row.ranks_by_seed))]
    if table.segmentation_name:
        labels.append(str(count_ranked_users(row.seed_ranks[0], table.metric_names[0].ranking)))
    return labels


def _format_cell(cell: Cell | None, table_format: TableFormat) -> str:
    if cell is None:
        return ""
    text = table_format.mark_templates.get(cell.mark, "{}").format(f"{cell.mean:.4f}")
    if cell.seed_sd is not None:
        text = table_format.deviation_template.format(text, f"{cell.seed_sd:.4f}")
    return f"{text} ({cell.low:.3f} to {cell.high:.3f})"


def _escape_formulas(texts: list[str]) -> list[str]:
    return escape_csv_formulas(build_string_array(texts)).to_pylist()
