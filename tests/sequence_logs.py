"""Random interactions for tests of the sequential trainers."""

from dataclasses import replace

import numpy as np

from ncf.data.histories import Interactions, Shape
from ncf.data.schema import EVENT, IS_TARGET, TIME
from tests.logs import build_attributes

TYPE_NAMES = ("cart", "purchase", "view")
CART, PURCHASE, VIEW = range(3)


def create_random_interactions(
    event_count=3000,
    item_count=200,
    has_baskets=False,
    repeats=False,
    is_ordered=True,
    has_features=False,
    has_types=False,
):
    """Return histories of widely varying length. The last two users have no events."""
    rng = np.random.default_rng(0)
    user_count = event_count // 15
    users = (rng.random(event_count) ** 1.5 * user_count).astype(np.int32)
    items = rng.integers(item_count, size=event_count, dtype=np.int32)
    times = rng.integers(8, size=event_count).astype(float)
    columns = np.unique([users, items, times], axis=1)  # as binarize leaves them
    users, items = columns[:2].astype(np.int32)
    times = columns[2]
    shape = Shape(user_count + 2, item_count)
    interactions = Interactions(
        users, items, shape, {TIME: times}, is_ordered, has_baskets, repeats
    )
    if has_features:
        interactions = add_attributes(interactions, create_attribute_columns(item_count))
    return add_event_types(interactions) if has_types else interactions


def create_attribute_columns(item_count, seed=0):
    """Return a category, a text and a vector for each item. Some of the values are missing."""
    rng = np.random.default_rng(seed)
    columns = {"feature:brand": [], "text:title": [], "vector:image": []}
    for item in range(item_count):
        words = rng.choice(list("abcdefgh"), rng.integers(5))
        columns["feature:brand"].append(f"brand {item % 4}" if item % 7 else None)
        columns["text:title"].append(" ".join(words) or None)
        columns["vector:image"].append(rng.standard_normal(3).tolist() if item % 5 else None)
    return columns


def add_attributes(interactions, columns):
    """Return `interactions` with a catalog that has one item for each value in `columns`."""
    attributes = build_attributes(columns)
    shape = interactions.shape._replace(items=len(attributes.table))
    return replace(interactions, shape=shape, item_attributes=attributes)


def add_event_types(interactions, types=None, target_types=(PURCHASE,)):
    """Return the targets among `interactions`, whose events get `types`, or else random ones."""
    if types is None:
        types = np.random.default_rng(1).integers(len(TYPE_NAMES), size=len(interactions.user))
    columns = {EVENT: np.array(types, np.int16), IS_TARGET: np.isin(types, target_types)}
    typed = replace(interactions, columns=interactions.columns | columns)
    return typed.select_targets(TYPE_NAMES, target_types)
