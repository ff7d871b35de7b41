"""Argument parsing that the subcommands share."""

import argparse
import re
from typing import Any

# -h, -k with its value, and any lowercase long option, so that a misspelled one is still an error.
OPTION_PATTERN = re.compile(r"-h|-k(=.*|-?\d*)|--([a-z][a-z-]*(=.*)?)?", re.DOTALL)

SEGMENT_HELP = "by user_activity, item_popularity, or a column of the log or of source.items"


class CommandParser(argparse.ArgumentParser):
    """With `accepts_hyphenated_ids`, `-abc` and `--2HUm` are values rather than unknown options."""

    accepts_hyphenated_ids = False

    # argparse has no public hook for this. None means "not an option" in Python 3.11 to 3.14.
    def _parse_optional(self, arg_string: str) -> Any:
        if self.accepts_hyphenated_ids and not OPTION_PATTERN.fullmatch(arg_string):
            return None
        return super()._parse_optional(arg_string)


def parse_positive_int(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected a whole number of 1 or more, got {text!r}")
    return int(text)
