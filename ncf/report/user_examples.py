"""A few random users' histories and recommendations, as examples in the report."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import filter_rows, get_column
from ncf.data.schema import EVENT, ITEM, TIME, USER
from ncf.protocol.result_keys import ITEM_COLUMN, TOP_ITEMS_COLUMN, USER_COLUMN
from ncf.results.metric_types import RunsByModel

EXAMPLE_COUNT = 3
LIST_LENGTH = 5


class Recommendation(NamedTuple):
    title: str
    is_hit: bool


class UserExample(NamedTuple):
    user_id: str
    recent_titles: list[str]  # latest first
    held_out_titles: list[str]
    recommendations: dict[str, list[Recommendation]]  # by model, from its first seed


def sample_user_examples(
    runs_by_model: RunsByModel,
    history: pa.Table,
    users: pa.Table,
    items: pa.Table,
    type_names: Sequence[str] = (),
) -> list[UserExample]:
    """Return EXAMPLE_COUNT users' examples. `users` and `items` are the tables of `reindex`."""
    first_run = next(iter(runs_by_model.values()))[0]
    row_indices = np.random.default_rng(0).permutation(len(first_run.top_items))[:EXAMPLE_COUNT]
    examples = []
    for row_index in row_indices:
        user = first_run.top_items[USER_COLUMN][row_index].as_py()
        user_ranks = filter_rows(first_run.ranks, get_column(first_run.ranks, USER_COLUMN) == user)
        held_out_items = user_ranks[ITEM_COLUMN].to_pylist()
        recommendations = {}
        for model, runs in runs_by_model.items():
            top_items = runs[0].top_items[TOP_ITEMS_COLUMN][row_index].as_py()
            recommendations[model] = [
                Recommendation(_get_title(items, item), item in held_out_items)
                for item in top_items[:LIST_LENGTH]
            ]
        example = UserExample(
            user_id=users["id"][user].as_py(),
            recent_titles=_list_recent_titles(history, user, items, type_names),
            held_out_titles=[_get_title(items, item) for item in held_out_items[:LIST_LENGTH]],
            recommendations=recommendations,
        )
        examples.append(example)
    return examples


def _list_recent_titles(
    history: pa.Table, user: int, items: pa.Table, type_names: Sequence[str]
) -> list[str]:
    """Return the titles of the user's last LIST_LENGTH events, latest first, with any types."""
    events = filter_rows(history, get_column(history, USER) == user)
    latest_first = np.argsort(get_column(events, TIME), kind="stable")[::-1]
    rows = latest_first[:LIST_LENGTH]
    titles = [_get_title(items, item) for item in get_column(events, ITEM)[rows]]
    if not type_names:
        return titles
    codes = get_column(events, EVENT)[rows]
    return [f"{title} ({type_names[code]})" for title, code in zip(titles, codes, strict=True)]


def _get_title(items: pa.Table, item: int) -> str:
    """Return the item's title, or its id if it has none."""
    return items["title"][item].as_py() or items["id"][item].as_py()
