"""Check a metric's name against the params. Serving imports this, so it reads no data."""

from ncf.core.errors import UserError
from ncf.core.settings import Params
from ncf.protocol.result_keys import COLD_RANK_COLUMN, UNSEEN_RANK_COLUMN


def check_ranking_exists(key: str, metric_name: str, params: Params) -> None:
    """Raise UserError if `params` yield no ranking for `metric_name`, the value of `key`."""
    ranking, metric = metric_name.split(".")
    if ranking == UNSEEN_RANK_COLUMN and (params.get("binarize") or {}).get("repeats") != "keep":
        raise UserError(
            f"{key} is {metric_name}, but the unseen ranking needs `binarize.repeats: keep`. Set "
            f"that, or use full.{metric}, which ranks only unseen items when repeats are dropped."
        )
    if ranking == COLD_RANK_COLUMN and not has_item_attributes(params):
        raise UserError(
            f"{key} is {metric_name}, but the cold ranking needs item attributes. Name some under "
            f"source.item_columns as features, text or vector, or use full.{metric}."
        )


def has_item_attributes(params: Params) -> bool:
    item_columns = (params.get("source") or {}).get("item_columns") or {}
    return any(item_columns.get(role) not in (None, []) for role in ("features", "text", "vector"))
