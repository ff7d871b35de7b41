"""The types and limits of request bodies, their parser, and the types of responses."""

from codecs import BOM_UTF8
from typing import Annotated, Literal, NotRequired, TypeVar

from pydantic import (
    BaseModel,
    ConfigDict,
    Discriminator,
    Field,
    GetPydanticSchema,
    Tag,
    ValidationError,
    with_config,
)
from pydantic_core import CoreSchema, ErrorDetails, core_schema
from typing_extensions import TypedDict  # pydantic rejects typing's before Python 3.12

from ncf.core.settings import format_suggestion
from ncf.serving.http.responses import HttpError

MAX_BODY_BYTES = 1 << 20
MAX_K = 1_000
MAX_EVENT_COUNT = 1_000  # of `events`, and of `after`
MAX_ID_COUNT = 10_000  # of `items`, and of `exclude`
MAX_COLUMN_COUNT = 32  # of `where`, and of `max_per`
MAX_VALUE_COUNT = 1_000  # of one column in `where`
MAX_TEXT_LENGTH = 1_024

STRICT_CONFIG = ConfigDict(extra="forbid", strict=True, allow_inf_nan=False)


def _build_union(description: str, *choices: CoreSchema) -> GetPydanticSchema:
    """Return the annotation of a union that reports one error, rather than one for each choice."""
    schema = core_schema.union_schema(
        list(choices),
        mode="left_to_right",
        custom_error_type="union_type",
        custom_error_message=f"Input should be {description}",
    )
    return GetPydanticSchema(lambda _type, _handler: schema)


def _get_condition_tag(condition: object) -> str:
    if isinstance(condition, dict):
        return "range"
    return "list" if isinstance(condition, list) else "value"


_TEXT = core_schema.str_schema(strict=True, max_length=MAX_TEXT_LENGTH)
_INTEGER = core_schema.int_schema(strict=True, gt=-(10**40), lt=10**40)
_FLOAT = core_schema.float_schema(strict=True, allow_inf_nan=False)
_TEXT_DESCRIPTION = f"a string of at most {MAX_TEXT_LENGTH:,} characters"

Id = Annotated[
    str,
    _build_union(
        f"an integer, or {_TEXT_DESCRIPTION}",
        _TEXT,
        core_schema.no_info_after_validator_function(str, _INTEGER),
    ),
]
Time = Annotated[
    str | float, _build_union(f"a finite number, or {_TEXT_DESCRIPTION}", _TEXT, _INTEGER, _FLOAT)
]
Value = Annotated[
    str | float,
    _build_union(
        f"a finite number, a boolean, or {_TEXT_DESCRIPTION}",
        _TEXT,
        core_schema.bool_schema(strict=True),
        _INTEGER,
        _FLOAT,
    ),
]
IdList = Annotated[list[Id], Field(max_length=MAX_ID_COUNT, fail_fast=True)]
Basket = Annotated[list[Id], Field(max_length=MAX_EVENT_COUNT, fail_fast=True)]


@with_config(STRICT_CONFIG)
class Range(TypedDict):
    """Inclusive bounds on a numeric column."""

    min: NotRequired[float | None]
    max: NotRequired[float | None]


# ListService rejects an unknown key, since only it knows the source's columns.
@with_config(STRICT_CONFIG | ConfigDict(extra="allow"))
class Event(TypedDict):
    """An event from after training. Any further key must be a column of the source."""

    item: Id
    time: NotRequired[Time | None]
    rating: NotRequired[float | None]
    event: NotRequired[Id | None]


Condition = Annotated[
    Annotated[Value, Tag("value")]
    | Annotated[list[Value], Field(max_length=MAX_VALUE_COUNT, fail_fast=True), Tag("list")]
    | Annotated[Range, Tag("range")],
    Discriminator(_get_condition_tag),
]
Events = Annotated[list[Event], Field(max_length=MAX_EVENT_COUNT, fail_fast=True)]
Conditions = Annotated[dict[str, Condition], Field(max_length=MAX_COLUMN_COUNT)]
Caps = Annotated[
    dict[str, Annotated[int, Field(ge=1, le=MAX_K)]], Field(max_length=MAX_COLUMN_COUNT)
]


class ListBody(BaseModel):
    """The keys that both list endpoints take. Each is a parameter of ListService's methods."""

    model_config = STRICT_CONFIG

    k: int = Field(10, ge=1, le=MAX_K, description="The length of the list.")
    items: IdList | None = Field(None, description="List only these items.")
    exclude: IdList | None = Field(None, description="Never list these items.")
    where: Conditions | None = Field(
        None, description="For each catalog column: a value, a list of values, or a range."
    )
    max_per: Caps | None = Field(
        None, description="For each catalog column: the most items that may share a value."
    )
    min_cold: int = Field(0, ge=0, le=MAX_K, description="Slots reserved for new items.")


class RecommendBody(ListBody):
    """With no `user`, `after` or `events`, the list is the trending one."""

    user: Id | None = Field(None, description="The user's id. Omit it for a visitor.")
    after: Basket | None = Field(None, description="The current basket, which is not listed.")
    events: Events | None = Field(None, description="Events from after training, oldest first.")
    include_seen: bool | None = Field(None, description="List items that the user already has.")
    explain: bool = Field(False, description="Add `because` to each item.")


class SimilarBody(ListBody):
    """The items that are most similar to `item`."""

    item: Id


class ListedItem(TypedDict):
    item: str
    title: str | None
    score: float | None
    source: str
    because: NotRequired[str | None]
    because_kind: NotRequired[Literal["item", "trending", "new"] | None]
    because_title: NotRequired[str | None]


class ListResponse(TypedDict):
    model: str
    items: list[ListedItem]
    warnings: NotRequired[list[str]]


class ErrorDescription(TypedDict):
    field: str | None
    message: str


class ErrorResponse(TypedDict):
    error: ErrorDescription


BodyT = TypeVar("BodyT", bound=ListBody)


def parse_body(body_type: type[BodyT], content: bytes) -> BodyT:
    """Return the validated body. Raise HttpError, which names the first invalid field."""
    try:
        return body_type.model_validate_json(content.removeprefix(BOM_UTF8))
    except ValidationError as error:
        details = error.errors(include_url=False, include_input=False, include_context=False)
        raise _convert_error(details[0], body_type) from None


def _convert_error(details: ErrorDetails, body_type: type[ListBody]) -> HttpError:
    location = list(details["loc"])
    if not location:
        message = f'The body must be a JSON object in UTF-8, such as {{"k": 5}}. {details["msg"]}.'
        return HttpError(400, message, "body")
    if location[0] == "where":
        del location[2:3]  # the tag of Condition
    field = ".".join(str(part)[:MAX_TEXT_LENGTH] for part in location)
    if details["type"] != "extra_forbidden":
        return HttpError(422, f"Invalid `{field}`: {details['msg']}.", field)
    known_keys = list(body_type.model_fields if len(location) == 1 else Range.__annotations__)
    suggestion = format_suggestion(str(location[-1])[:MAX_TEXT_LENGTH], known_keys)
    return HttpError(422, f"Unknown key `{field}`. {suggestion}", field)
