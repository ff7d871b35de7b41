"""The files and keys of the metadata that preprocessing stores. Changing one breaks stored data."""

# Relative to the data directory.
REINDEX_METADATA_FILE = "reindexed/facts.json"
BINARIZE_METADATA_FILE = "binarized/facts.json"
SPLIT_METADATA_FILE = "split/facts.json"
# Relative to the project's root.
DATASET_STATS_FILE = "metrics/dataset.json"


class ReindexKey:
    """The keys of REINDEX_METADATA_FILE."""

    IS_MOVIELENS = "is_movielens"
    ROW_COUNT = "rows"  # in the source, dropped rows included
    DROPPED = "dropped"  # the row count for each DropReason


class BinarizeKey:
    """The keys of BINARIZE_METADATA_FILE."""

    DROPPED = "dropped"  # the row count for each DropReason
    USER_COUNT = "users"
    ITEM_COUNT = "items"
    INTERACTION_COUNT = "interactions"
    THRESHOLD = "threshold"
    REPEATS = "repeats"
    # These two are absent where they are 1.
    MIN_USER_INTERACTIONS = "min_user_interactions"
    MIN_ITEM_INTERACTIONS = "min_item_interactions"
    # With event types, beside the keys in `ncf.data.event_types`. It sums to INTERACTION_COUNT.
    ROW_COUNT_BY_TYPE = "interactions_by_type"


class DropReason:
    """The keys under `dropped` that preprocessing writes. Ingest adds others."""

    NO_USER = "no_user"
    NO_ITEM = "no_item"
    RATING_NOT_ABOVE_THRESHOLD = "rating_not_above_threshold"
    REPEATED_PAIR = "repeated_pair"  # with `repeats: drop`
    REPEATED_PAIR_AT_ONE_TIME = "repeated_pair_at_one_time"  # with `repeats: keep`
    REPEATED_NON_TARGET = "repeated_non_target_at_one_time"  # with event types
    USER_BELOW_MINIMUM = "user_below_minimum"
    ITEM_BELOW_MINIMUM = "item_below_minimum"


class SplitKey:
    """The keys of SPLIT_METADATA_FILE. Each split's name is a key too, for its row count."""

    METHOD = "method"
    TIES = "ties"
    REPEATS = "repeats"
    TIED_USER_COUNT = "users_tied_at_latest_time"  # with `latest` and `random`
    # With `method: time`.
    HELD_OUT = "held_out"
    COLD_USERS = "cold_users"  # only if it is keep
    TEST_FROM = "test_from"
    VALIDATION_FROM = "validation_from"
    VALIDATION_ITEM_COUNT = "validation_items"  # validation's candidates are this catalog prefix
    # With `test_until`.
    TEST_UNTIL = "test_until"
    END_TIMESTAMP = "end"  # TEST_UNTIL, in seconds
    LEFT_OUT_COUNT = "left_out"


class DatasetKey(BinarizeKey):
    """The keys of DATASET_STATS_FILE. DROPPED includes the rows that ingest dropped."""

    ROW_COUNT = "rows"  # in the source
    SPLIT = "split"  # holds SplitKey's keys
    # Each of these two holds EvaluationKey's keys.
    VALIDATION = "validation"
    TEST = "test"


class EvaluationKey:
    """The keys under `validation` and `test` in DATASET_STATS_FILE."""

    USER_COUNT = "users"
    HELD_OUT_ITEM_COUNT = "held_out_items"
    FULL_RANKING_USER_COUNT = "users_ranked_in_full"
    NO_HISTORY_USER_COUNT = "users_left_out_with_no_history"
    NO_HISTORY_ROW_COUNT = "rows_left_out_with_no_history"
    COLD_ITEM_COUNT = "cold_items"
    FEW_NEGATIVES_USER_COUNT = "users_with_few_negatives"
    NO_NEGATIVES_USER_COUNT = "users_with_no_negatives"
    COLD_USER_COUNT = "cold_users"  # with `cold_users: keep`: those of USER_COUNT who are cold
    HELD_OUT_REPEAT_COUNT = "held_out_repeats"  # with `repeats: keep`
    # With event types and `repeats: drop`.
    EARLIER_EVENT_COUNT = "held_out_items_with_earlier_event"
