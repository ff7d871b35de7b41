"""Map the columns of a table to fields, and raise AmbiguousInputError where that is unclear."""

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

from ncf.core.errors import UserError
from ncf.data.schema import EVENT, ITEM, RATING, TIME, USER
from ncf.ingest.column_lookup import find_column_index, format_column_list, get_column_reference
from ncf.ingest.column_mismatch import find_mismatch
from ncf.ingest.column_names import DATE_COMPONENT_PATTERN, normalize_name
from ncf.ingest.column_profile import ColumnProfile, format_examples
from ncf.ingest.errors import AmbiguousInputError, SettingsOverride
from ncf.ingest.formats.raw_table import RawTable
from ncf.ingest.raw_column import RawColumn
from ncf.ingest.settings import ABSENT
from ncf.ingest.suggestions import ColumnSuggester
from ncf.ingest.validation import Anomaly


@dataclass(frozen=True)
class FieldSet:
    """The fields to find in one kind of table, such as a log or a file of titles."""

    header_patterns: Mapping[str, str]  # in the column order of a file with no header
    references: Mapping[str, int | str | None]  # the column that the user set for each field
    setting_name: str  # the key under `source` that holds `references`
    optional_fields: Collection[str] = ()
    name_only_fields: Collection[str] = ()  # never inferred from a position or from values

    def is_column_name(self, cell: str) -> bool:
        """Return whether `cell` is a column name of any field, and so belongs to a header."""
        name = normalize_name(cell)
        if name in ("", ABSENT):
            return False
        for reference in self.references.values():
            if isinstance(reference, str) and normalize_name(reference) == name:
                return True
        return any(re.fullmatch(pattern, name) for pattern in self.header_patterns.values())


class ColumnMapper:
    """The column of each field in one table. A column that the user set is not validated.

    The columns at `filter_indices` select rows, so they are never suggested for a field.
    """

    def __init__(
        self, field_set: FieldSet, table: RawTable, filter_indices: Collection[int] = ()
    ) -> None:
        self._field_set = field_set
        self._table = table
        self._filter_indices = filter_indices
        self._profiles = [ColumnProfile(column) for column in table.head.columns]
        if table.column_names:
            self._names = [normalize_name(name) for name in table.column_names]
        else:
            self._names = ["?"] * len(self._profiles)  # no pattern matches this
        self._unset_fields = [
            name for name in field_set.header_patterns if field_set.references.get(name) is None
        ]
        self._inferred_fields = [
            name for name in self._unset_fields if name not in field_set.name_only_fields
        ]
        self._field_indices: dict[str, int] = {}
        self._suggester = ColumnSuggester(
            table=table,
            profiles=self._profiles,
            names=self._names,
            field_indices=self._field_indices,
            inferred_fields=self._inferred_fields,
            optional_fields=field_set.optional_fields,
            filter_indices=filter_indices,
            is_log=USER in field_set.header_patterns and USER not in field_set.optional_fields,
        )
        self._map_columns()

    @property
    def field_indices(self) -> dict[str, int]:
        """The column index of each field that has a column."""
        return dict(self._field_indices)

    @property
    def unmapped_indices(self) -> list[int]:
        return self._suggester.unmapped_indices

    @property
    def history_indices(self) -> list[int]:
        """The columns that hold lists of items, such as item_id_list."""
        return self._suggester.history_indices

    def read_columns(self) -> dict[str, RawColumn]:
        """Return all rows of each mapped column, by field name."""
        arrays = self._table.read_columns(list(self._field_indices.values())).columns
        columns = {}
        for (field_name, index), values in zip(self._field_indices.items(), arrays, strict=True):
            label = self._table.format_column_label(index)
            setting_name = self._format_setting_name(field_name)
            columns[field_name] = RawColumn(values, label, setting_name, self._table.locate_row)
        return columns

    def suggest_time(self) -> AmbiguousInputError | None:
        """Return an error that suggests a column of order numbers as the time, if there is one."""
        if TIME not in self._unset_fields or TIME in self._field_indices:
            return None
        indices = self.unmapped_indices
        rating_index = self._field_indices.get(RATING)
        is_rating_positional = RATING in self._unset_fields and not self._table.column_names
        if rating_index is not None and is_rating_positional:
            indices.append(rating_index)
        index = self._suggester.find_sequence(indices)
        if index is None:
            return None
        override = self._build_override(TIME, index)
        if index == rating_index:
            override |= self._build_override(RATING, None)
        cause = f"{self._describe_column(index)} may number each user's orders, and so be the time."
        return self._build_error(cause, override, self._build_override(TIME, None))

    def report_anomaly(self, field_name: str, anomaly: Anomaly | None) -> None:
        """Raise AmbiguousInputError for `anomaly`, unless it is None or the user set the column."""
        if anomaly is None or field_name not in self._unset_fields:
            return
        index = self._field_indices[field_name]
        if self._table.column_names:
            candidates = self._suggester.rank_candidates(field_name, self.unmapped_indices)
            likely_indices = self._suggester.select_likely(field_name, candidates)
            overrides = [self._build_override(field_name, other) for other in likely_indices]
        else:  # the columns are in another order, which may move every field
            overrides = [self._guess_all_columns(rejected=(field_name, index))]
        if field_name in self._field_set.optional_fields:
            overrides.append(self._build_override(field_name, None))
        if index not in self._filter_indices:
            rank = 0 if anomaly.is_minor else len(overrides)
            overrides.insert(rank, self._build_override(field_name, index))
        column = self._describe_column(index)
        cause = f"{column} was detected as the {field_name}, but it {anomaly.description}."
        raise self._build_error(cause, *filter(None, overrides))

    def _map_columns(self) -> None:
        optional_fields = self._field_set.optional_fields
        for field_name, reference in self._field_set.references.items():
            if reference is None or (reference == ABSENT and field_name in optional_fields):
                continue
            setting_name = self._format_setting_name(field_name)
            self._field_indices[field_name] = find_column_index(
                self._table, reference, setting_name, self._field_indices.values()
            )
        if self._table.column_names:
            self._map_by_name()
        else:
            self._map_by_position()
        for field_name in self._inferred_fields:
            if field_name in self._field_indices:
                mismatch = find_mismatch(field_name, self._suggester)
                self.report_anomaly(field_name, Anomaly(mismatch) if mismatch else None)
        for field_name in self._unset_fields:
            if field_name in self._field_indices:
                continue
            if field_name not in optional_fields:
                raise self._build_missing_field_error(field_name)
            if field_name in self._inferred_fields:
                self._check_optional_field(field_name)

    def _map_by_name(self) -> None:
        for field_name in self._unset_fields:
            pattern = self._field_set.header_patterns[field_name]
            matches = self._match_names(pattern, self.unmapped_indices)
            if len(matches) > 1:
                columns = " and ".join(map(self._describe_column, matches))
                candidates = self._suggester.rank_candidates(field_name, matches)
                if not candidates:
                    candidates = [index for index in matches if index not in self._filter_indices]
                overrides = [self._build_override(field_name, index) for index in candidates]
                raise self._build_error(f"{columns} could each be the {field_name}.", *overrides)
            if matches:
                self._field_indices[field_name] = matches[0]

    def _map_by_position(self) -> None:
        # The column of event types may be anywhere, and shifts the fields that follow it.
        indices = [i for i in range(len(self._profiles)) if i != self._field_indices.get(EVENT)]
        for index, field_name in zip(indices, self._field_set.header_patterns, strict=False):
            is_available = field_name in self._inferred_fields and index in self.unmapped_indices
            if is_available and self._profiles[index].values:
                self._field_indices[field_name] = index
        # Three columns may also be user, item, time.
        lacks_time = TIME in self._inferred_fields and TIME not in self._field_indices
        has_rating = RATING in self._inferred_fields and RATING in self._field_indices
        if lacks_time and has_rating and self._profiles[self._field_indices[RATING]].is_timestamp:
            self._field_indices[TIME] = self._field_indices.pop(RATING)

    def _build_missing_field_error(self, field_name: str) -> UserError:
        """Return the error for a required field that no column has the name or position of."""
        cause = f"no column is recognized as the {field_name}: {format_column_list(self._table)}."
        hint = f"Name one in {self._format_setting_name(field_name)}."
        if field_name == ITEM and self.history_indices:
            cause += f" The lists in {self._describe_column(self.history_indices[0])} are not read."
            hint = f"Write one row for each item, as pandas' `explode` does. {hint}"
        candidates = self._suggester.rank_candidates(field_name, self.unmapped_indices)
        if not candidates:
            return UserError(f"{self._table.label}: {cause} {hint}")
        overrides = [self._build_override(field_name, index) for index in candidates]
        return self._build_error(cause, *overrides)

    def _check_optional_field(self, field_name: str) -> None:
        """Raise AmbiguousInputError if an unmapped column could hold an unmapped optional field."""
        suggester = self._suggester
        candidates = suggester.rank_candidates(field_name, self.unmapped_indices)
        date_components = self._match_names(DATE_COMPONENT_PATTERN, candidates)
        if len(date_components) > 1:
            if field_name == TIME and not any(self._profiles[i].is_timestamp for i in candidates):
                cause = "the date is split over several columns. To sort by it, join them into one."
                raise self._build_error(cause, self._build_override(field_name, None))
            candidates = [index for index in candidates if index not in date_components]
        candidates = [index for index in candidates if suggester.score_fit(field_name, index)]
        if not candidates:
            return
        likely_indices = suggester.select_likely(field_name, candidates)
        if field_name == RATING:
            likely_indices = [i for i in likely_indices if suggester.find_sequence([i]) is None]
        elif not likely_indices:
            sequence_index = suggester.find_sequence(candidates)
            if sequence_index is not None:
                likely_indices = [sequence_index]
        unlikely_indices = [index for index in candidates if index not in likely_indices]
        overrides = [
            self._build_override(field_name, index)
            for index in (*likely_indices, None, *unlikely_indices)
        ]
        columns = " or ".join(map(self._describe_column, candidates[:5]))
        raise self._build_error(f"{columns} may be the {field_name}.", *overrides)

    def _guess_all_columns(self, rejected: tuple[str, int]) -> dict[str, object]:
        """Return an override for every inferred field, or {} if the values do not suffice."""
        override: dict[str, object] = {}
        for field_name, index in self._suggester.guess_columns(rejected).items():
            override |= self._build_override(field_name, index)
        return override

    def _match_names(self, pattern: str, indices: list[int]) -> list[int]:
        return [index for index in indices if re.fullmatch(pattern, self._names[index])]

    def _build_override(self, field_name: str, index: int | None) -> dict[str, object]:
        """Return the setting that selects column `index` for the field, or no column if None."""
        reference = ABSENT if index is None else get_column_reference(self._table, index)
        return {f"{self._field_set.setting_name}.{field_name}": reference}

    def _build_error(self, cause: str, *overrides: SettingsOverride) -> AmbiguousInputError:
        return AmbiguousInputError(f"{self._table.label}: {cause}", *overrides)

    def _format_setting_name(self, field_name: str) -> str:
        return f"source.{self._field_set.setting_name}.{field_name}"

    def _describe_column(self, index: int) -> str:
        label = self._table.format_column_label(index)
        return f"column {label} ({format_examples(self._profiles[index].values)})"
