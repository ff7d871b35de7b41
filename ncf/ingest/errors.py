"""The error that asks the user to choose among several interpretations of a source."""

from collections.abc import Mapping

from ncf.core.errors import UserError

# New values for `source` settings, by dotted key, such as {"columns.time": "date"}.
SettingsOverride = Mapping[str, object]
TARGETS_SETTING = "binarize.targets"  # the only key of an override that is not under `source`


class AmbiguousInputError(UserError):
    """The input has several interpretations, each selected by one of `overrides`.

    `cause` has no hint, because `ambiguity` suggests only the overrides that read the source.
    """

    def __init__(self, cause: str, *overrides: SettingsOverride) -> None:
        super().__init__(cause)
        self.overrides = list(overrides)  # the most likely first
