"""Parse single values of a request: numbers, dates and the text of a catalog's cells."""

import math
import re
import unicodedata
from datetime import UTC, date, datetime
from numbers import Real

from ncf.core.ids import normalize_id

MAX_QUOTED_LENGTH = 80
NUMBER = re.compile(r"[-+]?([0-9]+(\.[0-9]+)?|\.[0-9]+)([eE][-+]?[0-9]+)?")
ISO_DATE_START = re.compile(r"[0-9]{4}-")


def parse_number(value: object) -> float | None:
    """Return a number, or its text, as a finite float. Any other value gives None."""
    if isinstance(value, str):
        if not NUMBER.fullmatch(value.strip()):
            return None
    elif isinstance(value, bool) or not isinstance(value, Real):
        return None
    try:
        number = float(value)
    except OverflowError:
        return None
    return number if math.isfinite(number) else None


def parse_date(value: object) -> float | None:
    """Return a date, or its ISO 8601 text, as seconds since 1970. Any other value gives None."""
    text = value.isoformat() if isinstance(value, date) else value
    if not (isinstance(text, str) and ISO_DATE_START.match(text.strip())):
        return None
    try:
        return convert_to_seconds(datetime.fromisoformat(text.strip().upper()))
    except ValueError:
        return None


def parse_number_or_date(value: object) -> float | None:
    number = parse_number(value)
    return parse_date(value) if number is None else number


def convert_to_seconds(timestamp: datetime) -> float:
    """Return the seconds since 1970. A time with no zone is taken as UTC, as in the source."""
    return timestamp.replace(tzinfo=timestamp.tzinfo or UTC).timestamp()


def normalize_text(text: str) -> str:
    """Return `text` in lower case and stripped, with an integer such as 5.0 as 5."""
    text = unicodedata.normalize("NFKC", text).casefold().strip()
    return normalize_id(text) if ".0" in text else text


def quote_value(value: object) -> str:
    """Return a bounded representation of `value` for a message."""
    return repr(value)[:MAX_QUOTED_LENGTH]
