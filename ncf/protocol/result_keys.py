"""The columns and metadata keys of the ranks and top tables. Changing one breaks stored results."""

from typing import Final

USER_COLUMN: Final = "user"  # of both tables

# ranks-SPLIT.parquet has one row per held-out item. A rank column has the name of its ranking.
ITEM_COLUMN: Final = "item"
SAMPLED_RANK_COLUMN: Final = "sampled"
FULL_RANK_COLUMN: Final = "full"
REPEAT_RANK_COLUMN: Final = "repeat"  # the full rank, if the user had the item before
NEW_RANK_COLUMN: Final = "new"  # the full rank, if the user did not
UNSEEN_RANK_COLUMN: Final = "unseen"  # the rank among the items that the user never had
COLD_RANK_COLUMN: Final = "cold"  # the rank among the items with no training row
# By ranking.
TIES_COLUMNS: Final = {
    "sampled": "sampled_ties",
    "full": "full_ties",
    "unseen": "unseen_ties",
    "cold": "cold_ties",
}

# top-SPLIT.parquet has one row per user.
TOP_ITEMS_COLUMN: Final = "items"

# The metadata of the ranks table. The keys are bytes, as Arrow returns them.
SAMPLED_DIGEST: Final = b"sampled"  # of the held-out items and the negatives
FULL_DIGEST: Final = b"full"  # of those, the users ranked in full, and the known interactions
FULL_ALONE_DIGEST: Final = b"full_alone"  # like FULL_DIGEST, without the negatives
ITEM_COUNT: Final = b"item_count"  # only if the candidates are a prefix of the catalog
# By ranking, for external models only.
DEPTH_KEYS: Final = {
    "sampled": b"sampled_depth",
    "full": b"full_depth",
    "unseen": b"unseen_depth",
    "cold": b"cold_depth",
}
