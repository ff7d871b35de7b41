"""Convert results to the records of `ncf compare --json` and `ncf table --csv`."""

from collections.abc import Sequence

from ncf.results import keys
from ncf.results.comparison import Comparison
from ncf.results.run_table import Cell

CELL_KEYS = (keys.MEAN, keys.LOW, keys.HIGH, keys.SEED_SD, keys.MARK)


def serialize_comparisons(
    old_name: str,
    new_name: str,
    split_name: str,
    comparisons: Sequence[Comparison],
    notes: Sequence[str],
    segmentation_name: str | None = None,
) -> dict[str, object]:
    """Return the JSON object that `ncf compare --json` prints."""
    return {
        keys.OLD: old_name,
        keys.NEW: new_name,
        keys.SPLIT_NAME: split_name,
        **({keys.SEGMENTATION: segmentation_name} if segmentation_name else {}),
        keys.COMPARISONS: [_serialize_comparison(comparison) for comparison in comparisons],
        keys.NOTES: notes,
    }


def serialize_cell(cell: Cell | None) -> dict[str, float | str | None]:
    """Return the value of each of CELL_KEYS. All are None for a metric that a row lacks."""
    if cell is None:
        return dict.fromkeys(CELL_KEYS)
    return {
        keys.MEAN: cell.mean,
        keys.LOW: cell.low,
        keys.HIGH: cell.high,
        keys.SEED_SD: cell.seed_sd,
        keys.MARK: cell.mark,
    }


def _serialize_comparison(comparison: Comparison) -> dict[str, object]:
    difference = comparison.difference
    return {
        keys.MODEL: comparison.model,
        **({keys.SEGMENT: comparison.segment} if comparison.segment else {}),
        keys.RANKING: comparison.metric_name.ranking,
        keys.METRIC: comparison.metric_name.metric,
        keys.OLD: comparison.old_mean,
        keys.NEW: comparison.new_mean,
        keys.USER_COUNTS: comparison.user_counts,
        keys.IS_UNCHANGED: comparison.is_unchanged,
        keys.DIFFERENCE: difference.mean if difference else None,
        keys.LOW: difference.low if difference else None,
        keys.HIGH: difference.high if difference else None,
        keys.VERDICT: difference.verdict if difference else None,
    }
