"""Choose the params of a new project from its log: the split, and the baselines that apply."""

import math
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from ncf.core.arrow import get_column
from ncf.core.errors import UserError
from ncf.data.dates import has_dates
from ncf.data.event_types import TYPE_NAMES_KEY
from ncf.data.schema import GIVEN_TEST_COLUMN, TIME
from ncf.data.split_files import TRAINING_SPLITS
from ncf.ingest.ambiguity import SuggestedSettingsError
from ncf.ingest.event_log import EventLog
from ncf.ingest.reader import read_source
from ncf.ingest.settings import SourceSettings
from ncf.preprocessing.binarize import BinarizeSettings, binarize_interactions
from ncf.preprocessing.reindex import reindex_log
from ncf.preprocessing.split import split_interactions
from ncf.preprocessing.split_settings import SplitSettings
from ncf.preprocessing.split_summary import count_users
from ncf.protocol.metrics import MIN_RELIABLE_USERS

TIME_SPLIT = {"method": "time", "held_out": "next"}
KEEP_COLD_USERS = {"cold_users": "keep"}
EARLY_CUTOFFS = {"validation_from": 0.6, "test_from": 0.8}  # if the defaults leave too few users
MIN_USER_COUNT = 10  # in validation and in test; with fewer, the log is not split by time
MIN_COLD_USER_GAIN = 2  # cold users are kept if that multiplies the evaluated users by this much
DATED_BASELINES = ("trending",)


class InitialParams(NamedTuple):
    overrides: dict[str, object]  # by dotted key
    messages: list[str]  # what was chosen, and why


def choose_initial_params(source_path: Path, baselines: list[str]) -> InitialParams:
    """Return the changes to the template's params, whose run.baselines is `baselines`.

    A source that cannot be read changes nothing, and `dvc repro` reports its error.
    """
    settings = SourceSettings(path=str(source_path))
    if settings.is_descriptor:  # its files are not downloaded yet
        return InitialParams({}, [])
    try:
        log, binarize_settings, notices = _read_log(settings)
        overrides, messages = _inspect_log(log, binarize_settings, baselines)
    except UserError:
        message = (
            "The log cannot be read with the default params, so split.method is latest. "
            "`dvc repro` prints the cause. If the log has dates, also set `method: time` and "
            "`held_out: next` under `split`."
        )
        return InitialParams({}, [message])
    return InitialParams(overrides, notices + messages)


def _read_log(settings: SourceSettings) -> tuple[EventLog, BinarizeSettings, list[str]]:
    """Return the log, its targets, and a notice if it needs the settings that ingest suggests."""
    try:
        return read_source(settings, needs_times=True), BinarizeSettings(), []
    except SuggestedSettingsError as error:
        notice = "The log needs settings under `source`. `dvc repro` prints those assumed here."
        if error.targets:  # what to predict is the user's choice, so it is offered at once
            notice = f"{error}\n"
        return error.log, BinarizeSettings.model_validate({"targets": error.targets}), [notice]


def _inspect_log(log: EventLog, settings: BinarizeSettings, baselines: list[str]) -> InitialParams:
    time = get_column(log.events, TIME)
    if not has_dates(time):
        return _choose_without_dates(time, baselines)
    if log.is_movielens or GIVEN_TEST_COLUMN in log.events.column_names:
        return InitialParams({}, [])
    reindexed = reindex_log(log)
    type_names = reindexed.metadata.get(TYPE_NAMES_KEY, ())
    positives = binarize_interactions(reindexed.interactions, settings, type_names=type_names)
    return _choose_split(positives.interactions, len(positives.users))


def _choose_without_dates(time: np.ndarray, baselines: list[str]) -> InitialParams:
    message = "The log has no dates, so split.method is latest"
    overrides: dict[str, object] = {}
    omitted_baselines = [name for name in baselines if name in DATED_BASELINES]
    if omitted_baselines:
        overrides["run.baselines"] = [name for name in baselines if name not in DATED_BASELINES]
        message += f", and run.baselines omits {' and '.join(omitted_baselines)}"
    messages = [f"{message}."]
    if np.isnan(time[0]):
        messages.append(
            "That split needs an order of events: set source.columns.time, or set split.method "
            "to random, or to given if the source has its own split."
        )
    return InitialParams(overrides, messages)


def _choose_split(interactions: pa.Table, user_count: int) -> InitialParams:
    """Return a time split, unless it would evaluate too few of the log's `user_count` users."""
    split: dict[str, object] = dict(TIME_SPLIT)
    messages = [
        "The log has dates, so it is split by time, as a launch would be: split.method is time, "
        "and split.held_out is next."
    ]
    required_count = min(MIN_RELIABLE_USERS, math.ceil(user_count / 2))
    evaluated_count = _count_evaluated_users(interactions, split | KEEP_COLD_USERS)
    if evaluated_count < required_count:
        split |= EARLY_CUTOFFS
        messages.append(
            f"The default cutoffs would evaluate only {evaluated_count:,} user(s), so "
            f"split.validation_from is {split['validation_from']}, and split.test_from is "
            f"{split['test_from']}."
        )
        required_count = min(required_count, MIN_USER_COUNT)
        evaluated_count = _count_evaluated_users(interactions, split | KEEP_COLD_USERS)
    if evaluated_count < required_count:
        message = (
            f"The log has dates, but a time split would evaluate only {evaluated_count:,} of "
            f"{user_count:,} users, so split.method is latest."
        )
        if _count_evaluated_users(interactions, {"method": "latest"}):
            return InitialParams({}, [message])
        hint = (
            "That split needs users with three events at different times, and the log has none. "
            "If each user's rows are in chronological order, set source.columns.time to "
            "file_order. Otherwise set split.validation to false, or split.ties to first."
        )
        return InitialParams({}, [message, hint])
    warm_count = _count_evaluated_users(interactions, split)
    if warm_count < required_count or evaluated_count >= MIN_COLD_USER_GAIN * warm_count:
        split |= KEEP_COLD_USERS
        messages.append(
            "Few users return after a cutoff, as in a log of sessions, so split.cold_users is "
            "keep: new users are tested on their own earlier events."
        )
    return InitialParams({f"split.{key}": value for key, value in split.items()}, messages)


def _count_evaluated_users(interactions: pa.Table, split: Mapping[str, object]) -> int:
    """Return the smaller of the user counts of validation and test, or 0 if the split fails."""
    try:
        tables = split_interactions(interactions, SplitSettings.model_validate(split)).tables
    except UserError:
        return 0
    return min(count_users(tables, split_name).evaluated for split_name in TRAINING_SPLITS)
