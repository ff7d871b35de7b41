"""Collect all ambiguities of a source into one error, with params that are verified to read it."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple

from ncf.core.errors import UserError
from ncf.data.schema import EVENT, GIVEN_TEST_COLUMN, TIME, list_columns
from ncf.ingest.errors import TARGETS_SETTING, AmbiguousInputError, SettingsOverride
from ncf.ingest.event_log import EventLog
from ncf.ingest.settings import ABSENT, FILE_ORDER, SourceSettings

# Both limit the run time, because each attempt reads the source again.
MAX_OVERRIDES_PER_ERROR = 4
MAX_ATTEMPTS = 40
# These are printed without quotation marks, as the docs show them.
KEYWORDS = (*list_columns(), EVENT, "title", ABSENT, FILE_ORDER, "lists", "counted")


class SuggestedSettingsError(UserError):
    """The source is ambiguous. `log` was read with the settings that the message suggests."""

    def __init__(self, message: str, log: EventLog, targets: object = None) -> None:
        super().__init__(message)
        self.log = log
        self.targets = targets  # the suggested binarize.targets, if `log` has event types


class _Resolution(NamedTuple):
    error: AmbiguousInputError
    override: SettingsOverride


class _SearchResult(NamedTuple):
    resolutions: list[_Resolution]
    outcome: EventLog | UserError  # of reading with all of the resolutions' overrides


def read_or_suggest_settings(
    read: Callable[[SourceSettings], EventLog],
    settings: SourceSettings,
    needs_times: bool = False,
    suggest_time: Callable[[SourceSettings], AmbiguousInputError | None] | None = None,
) -> EventLog:
    """Return `read(settings)`, or raise one UserError with every ambiguity and a params block.

    With `needs_times`, the block for a source without times also sets a `split.method` that works.
    `suggest_time` proposes a time column for such a source. It is called only if the run fails
    anyway, for another ambiguity or because of `needs_times`.
    """
    search = _OverrideSearch(read, settings)
    outcome = search.try_read({})
    resolutions: list[_Resolution] = []
    if isinstance(outcome, AmbiguousInputError):
        resolutions, outcome = search.resolve_error(outcome, {})
        if isinstance(outcome, UserError):
            errors = [*(resolution.error for resolution in resolutions), outcome]
            raise UserError(_format_causes([_format_unresolved_error(error) for error in errors]))
    elif isinstance(outcome, UserError):
        raise outcome
    log = outcome

    if suggest_time and (resolutions or needs_times) and not _has_times(log):
        override = _merge_overrides(resolutions)
        time_error = suggest_time(search.build_settings(override))
        if time_error:
            time_result = search.resolve_error(time_error, override)
            if isinstance(time_result.outcome, EventLog):
                resolutions += time_result.resolutions
                log = time_result.outcome
    if not resolutions:
        return log

    causes = [search.describe_resolution(resolution, resolutions) for resolution in resolutions]
    block = _format_source_block(settings, _merge_overrides(resolutions))
    targets = _merge_overrides(resolutions).get(TARGETS_SETTING)
    if targets:
        block += f"\nbinarize:\n  targets: {_format_yaml_value(targets)}"
    if needs_times and not _has_times(log):
        method = "given" if GIVEN_TEST_COLUMN in log.events.column_names else "random"
        causes.append("With no times, the split cannot hold out each user's latest rows.")
        block += f"\nsplit:\n  method: {method}"
    raise SuggestedSettingsError(
        f"{_format_causes(causes)}\n"
        f"These params read the source. Check them, and set them in params.yaml:\n\n{block}",
        log,
        targets,
    )


class _OverrideSearch:
    """A depth-first search for overrides of `settings` with which `read` succeeds."""

    def __init__(
        self, read: Callable[[SourceSettings], EventLog], settings: SourceSettings
    ) -> None:
        self._read = read
        self._settings = settings
        self._attempt_count = 0

    def build_settings(self, override: SettingsOverride) -> SourceSettings:
        return SourceSettings(**_apply_override(self._settings.model_dump(), override))

    def try_read(self, override: SettingsOverride) -> EventLog | UserError:
        self._attempt_count += 1
        try:
            return self._read(self.build_settings(override))
        except UserError as error:
            # The traceback's frames would keep the whole source in memory.
            return error.with_traceback(None)

    def resolve_error(self, error: AmbiguousInputError, applied: SettingsOverride) -> _SearchResult:
        """Return the most likely overrides that read the source, or else the first failed branch.

        `applied` holds the overrides with which `error` was raised.
        """
        failures = []
        for override in error.overrides[:MAX_OVERRIDES_PER_ERROR]:
            if not _is_extension(override, applied) or self._attempt_count >= MAX_ATTEMPTS:
                continue
            combined = {**applied, **override}
            resolutions = [_Resolution(error, override)]
            outcome = self.try_read(combined)
            if isinstance(outcome, AmbiguousInputError):
                later_resolutions, outcome = self.resolve_error(outcome, combined)
                resolutions += later_resolutions
            if isinstance(outcome, EventLog):
                return _SearchResult(resolutions, outcome)
            failures.append(_SearchResult(resolutions, outcome))
        return failures[0] if failures else _SearchResult([], error)

    def describe_resolution(self, resolution: _Resolution, resolutions: list[_Resolution]) -> str:
        """Return the error's message, with each of its overrides that reads the source."""
        applied = _merge_overrides(other for other in resolutions if other is not resolution)
        valid_overrides = [resolution.override]
        for override in resolution.error.overrides[:MAX_OVERRIDES_PER_ERROR]:
            if override == resolution.override:
                continue
            if isinstance(self.try_read({**applied, **override}), EventLog):
                valid_overrides.append(override)
        hint = ", or else ".join(map(_format_override, valid_overrides))
        return f"{resolution.error} Write {hint}."


def _has_times(log: EventLog) -> bool:
    return not log.events[TIME].null_count


def _is_extension(override: SettingsOverride, applied: SettingsOverride) -> bool:
    """Return whether `override` adds a key to `applied` and changes none of its values."""
    is_consistent = all(applied.get(key, value) == value for key, value in override.items())
    return is_consistent and any(key not in applied for key in override)


def _merge_overrides(resolutions: Iterable[_Resolution]) -> SettingsOverride:
    merged: dict[str, object] = {}
    for resolution in resolutions:
        merged.update(resolution.override)
    return merged


def _apply_override(values: Mapping[str, Any], override: SettingsOverride) -> dict[str, Any]:
    result = dict(values)
    for dotted_key, value in override.items():
        if dotted_key == TARGETS_SETTING:
            continue
        key, _, nested_key = dotted_key.partition(".")
        result[key] = {**result.get(key, {}), nested_key: value} if nested_key else value
    return result


def _format_unresolved_error(error: UserError) -> str:
    """Return the error's message, with the settings that it concerns but no untested values."""
    overrides = error.overrides if isinstance(error, AmbiguousInputError) else []
    keys = dict.fromkeys(
        f"source.{key}" for override in overrides for key in override if key != TARGETS_SETTING
    )
    return f"{error} Correct the file, or see {' and '.join(keys)}." if keys else str(error)


def _format_causes(causes: list[str]) -> str:
    if len(causes) == 1:
        return causes[0]
    lines = [f"- {cause}" for cause in causes]
    return "\n".join(["The source has several ambiguities.", *lines])


def _format_source_block(settings: SourceSettings, override: SettingsOverride) -> str:
    """Return a YAML block that includes the user's values, so that it can replace theirs."""
    paths = settings.model_dump(include=settings.model_fields_set & {"path", "items"})
    values = _apply_override(paths | settings.model_dump(exclude_defaults=True), override)
    lines = [f"  {key}: {_format_yaml_value(value)}" for key, value in values.items()]
    return "\n".join(["source:", *lines])


def _format_override(override: SettingsOverride) -> str:
    separator = " with " if TARGETS_SETTING in override else ", "
    return separator.join(
        f"`{dotted_key.split('.')[-1]}: {_format_yaml_value(value)}`"
        for dotted_key, value in override.items()
    )


def _format_yaml_value(value: object) -> str:
    """Return `value` in YAML's flow style, of which JSON is a subset."""
    if isinstance(value, dict):
        entries = [
            f"{_format_yaml_value(key)}: {_format_yaml_value(item)}" for key, item in value.items()
        ]
        return "{" + ", ".join(entries) + "}"
    return str(value) if value in KEYWORDS else json.dumps(value, ensure_ascii=False)
