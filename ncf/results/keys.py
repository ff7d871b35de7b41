"""The keys of the files in metrics/, of `ncf compare --json` and of `ncf table --csv`.

Users' scripts and older commits depend on these strings, so none derives from a field name.
"""

# A metric summary: in details.json, and as columns of --json and --csv.
MEAN = "mean"
LOW = "low"
HIGH = "high"
SEED_SD = "seed_sd"

# A model's entry in details.json, which also has one key for each ranking.
SEEDS = "seeds"
USES_ORDER = "uses_order"
BLENDS_POPULARITY = "leans_on_popularity"
USER_COUNTS = "users"  # also the top-level key of users.json

# A segment in segments.json, which also has USER_COUNTS.
MODELS = "models"

# An epoch of a learning curve: in facts.json, and as columns of curves.csv.
EPOCH = "epoch"
LOSS = "loss"
VALIDATION = "validation"
CURVE_COLUMNS = ("model", "seed", EPOCH, LOSS, VALIDATION, "figure")

# `ncf compare --json`
OLD = "old"
NEW = "new"
SPLIT_NAME = "part"
COMPARISONS = "comparisons"
NOTES = "notes"
MODEL = "model"
RANKING = "ranking"
METRIC = "metric"
IS_UNCHANGED = "is_unchanged"
DIFFERENCE = "difference"
VERDICT = "verdict"
SEGMENTATION = "by"  # only with --by
SEGMENT = "segment"  # likewise; also a column of `ncf table`

# `ncf table --csv`
REVISION = "revision"
MARK = "mark"
