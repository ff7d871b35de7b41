"""The order and the description of the rankings, wherever results are shown.

To show a new member of RESTRICTED_RANKINGS everywhere, add its line to DESCRIPTIONS.
"""

from ncf.protocol.metrics import RESTRICTED_RANKINGS, TARGET_KINDS

# The rankings of a list that serving could give. Each selects a best model, and has segments.
CATALOG_RANKINGS = ("full", *RESTRICTED_RANKINGS)
# Those that have a table in the report, and columns in `ncf table`.
MAIN_RANKINGS = (*CATALOG_RANKINGS, "sampled")
DISPLAY_ORDER = (*MAIN_RANKINGS, *TARGET_KINDS)

# The candidates of each of MAIN_RANKINGS, as a phrase that follows "ranks".
DESCRIPTIONS = {
    "full": "among all items",
    "unseen": "among the items that the user never had",
    "cold": "among the items with no training row",
    "sampled": "among sampled negatives, as in papers; it inflates every metric",
}
# The meaning of `new` with event types and without repeats, as a phrase that follows it.
NEW_TARGETS_DESCRIPTION = (
    "counts only the held-out items that the user had no earlier event on, in the full ranking"
)
