"""Format comparisons as the text or Markdown of `ncf compare`."""

from collections.abc import Sequence

from tabulate import tabulate

from ncf.results.comparison import Comparison
from ncf.results.escaping import escape_markdown, replace_unprintable

HEADERS = ["model", "metric", "users", "old", "new", "difference", "verdict"]
SEGMENT_COLUMN_INDEX = 1


def format_comparisons(
    comparisons: Sequence[Comparison],
    notes: Sequence[str],
    segmentation_name: str | None = None,
    is_markdown: bool = False,
) -> str:
    """Return a table of the models that changed, and then the notes."""
    changed_models = {comparison.model for comparison in comparisons if not comparison.is_unchanged}
    rows = []
    unchanged_models = []
    for comparison in comparisons:
        if comparison.model in changed_models:
            rows.append(_insert_label(_format_row(comparison), comparison.segment, is_markdown))
        elif comparison.model not in unchanged_models:
            unchanged_models.append(comparison.model)
    lines = []
    if rows:
        headers = _insert_label(HEADERS, segmentation_name, is_markdown)
        table_format = "github" if is_markdown else "simple"
        lines += [tabulate(rows, headers, table_format, disable_numparse=True), ""]
    if unchanged_models:
        notes = [f"Unchanged: {', '.join(unchanged_models)}.", *notes]
    return "\n".join([*lines, *(f"- {note}" for note in notes)])


def _insert_label(cells: list[str], label: str | None, is_markdown: bool) -> list[str]:
    """Return `cells` with the escaped `label` in the segment's column, if there is a label."""
    if label is None:
        return cells
    text = replace_unprintable(escape_markdown(label) if is_markdown else label)
    return [*cells[:SEGMENT_COLUMN_INDEX], text, *cells[SEGMENT_COLUMN_INDEX:]]


def _format_row(comparison: Comparison) -> list[str]:
    """Return the comparison's value under each of HEADERS."""
    difference = comparison.difference
    difference_text = ""
    if difference:
        difference_text = (
            f"{difference.mean:+.4f} ({difference.low:+.4f} to {difference.high:+.4f})"
        )
    return [
        comparison.model,
        comparison.metric_name.label,
        " / ".join(f"{count:,}" for count in dict.fromkeys(comparison.user_counts)),
        f"{comparison.old_mean:.4f}",
        f"{comparison.new_mean:.4f}",
        difference_text,
        comparison.verdict,
    ]
