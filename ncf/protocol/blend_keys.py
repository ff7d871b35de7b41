"""The names in a blend's fitted weights. Stored models and exports hold them: none may change."""

from typing import Final

FITTED_SETTING: Final = "fitted"  # the key of the blend's settings that holds its weights
# The keys of that setting.
USER_COUNT_KEY: Final = "validation_users"
RANGES_KEY: Final = "context_ranges"
TERMS_KEY: Final = "terms"
SPREADS_KEY: Final = "spreads"

# The signals, beside the members' scores, which have the members' names.
POPULARITY_SIGNAL: Final = "log-popularity"
TREND_HALF_LIVES: Final = {"trend-1d": 1.0, "trend-4d": 4.0, "trend-16d": 16.0}  # in days
SEEN_SIGNAL: Final = "had-before"  # 1 for an item of the user's history, if repeats are kept
COLD_SIGNAL: Final = (
    "no-events"  # 1 for an item with no training rows, if a member reads attributes
)
COLD_MEMBER_SUFFIX: Final = "-no-events"  # after a member's name: COLD_SIGNAL * (its score - 1)

# The terms of a weight. Each context is log(1 + value), scaled so that its range is -1 to 1.
BASE_TERM: Final = "base"
HISTORY_CONTEXT: Final = "history-length"  # in events
IDLE_CONTEXT: Final = "idle-days"  # from the user's last event to the last training event
