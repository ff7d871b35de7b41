"""Each bad request gets a 4xx that names its field, and no request gets a 500."""

import asyncio
import json

import httpx
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from ncf.serving.http.schemas import RecommendBody, SimilarBody
from tests.serving.http.servers import create_gateway, open_client

TEXT = st.text(st.characters(), max_size=6) | st.sampled_from(
    ["", " ", "\0", "\ud800", "5", "kitchen", "2002-01-01", "9999-12-31T23:59:59-23:59", "1e999"]
)
NUMBERS = st.integers(-2, 170) | st.integers() | st.floats() | st.sampled_from([2**63, 10**400])
SCALARS = st.none() | st.booleans() | NUMBERS | TEXT
JSON_VALUES = st.recursive(
    SCALARS, lambda inner: st.lists(inner, max_size=3) | st.dictionaries(TEXT, inner, max_size=3)
)
IDS = st.integers(0, 170) | st.integers() | st.text(max_size=4)
ID_LISTS = st.lists(IDS, max_size=4)
COLUMNS = st.sampled_from(["category", "price"])
RANGES = st.fixed_dictionaries({}, optional={"min": NUMBERS, "max": NUMBERS})
EVENTS = st.fixed_dictionaries(
    {"item": IDS}, optional={"time": NUMBERS | TEXT, "rating": NUMBERS, "event": TEXT}
)
# Mostly well-typed, so that they pass the parser and reach the model.
FILTERS = {
    "k": st.integers(1, 1000),
    "items": ID_LISTS,
    "exclude": ID_LISTS,
    "where": st.dictionaries(COLUMNS, SCALARS | st.lists(SCALARS, max_size=2) | RANGES),
    "max_per": st.dictionaries(COLUMNS, st.integers(1, 1000)),
    "min_cold": st.integers(0, 12),
}
RECOMMEND_KEYS = {
    "user": IDS,
    "after": ID_LISTS,
    "events": st.lists(EVENTS, max_size=3),
    "include_seen": st.booleans(),
    "explain": st.booleans(),
}
BODY_KEYS = sorted({*RecommendBody.model_fields, *SimilarBody.model_fields})
PATHS = st.sampled_from(["/v1/recommend", "/v1/similar"])


@pytest.fixture(scope="module")
def client():
    with open_client() as client:
        yield client


def assert_valid_response(response):
    content = json.loads(response.content.decode(), parse_constant=pytest.fail)
    if response.status_code == 200:
        assert isinstance(content["items"], list)
    else:
        assert response.status_code in (400, 422)
        assert isinstance(content["error"]["field"], str)


@settings(max_examples=100)
@given(st.fixed_dictionaries({}, optional=FILTERS | RECOMMEND_KEYS))
def test_no_typed_recommend_body_gives_500(client, body):
    assert_valid_response(client.post("/v1/recommend", content=json.dumps(body)))


@settings(max_examples=100)
@given(st.fixed_dictionaries({"item": IDS}, optional=FILTERS))
def test_no_typed_similar_body_gives_500(client, body):
    assert_valid_response(client.post("/v1/similar", content=json.dumps(body)))


@settings(max_examples=100)
@given(PATHS, st.dictionaries(st.sampled_from(BODY_KEYS), JSON_VALUES, max_size=2) | JSON_VALUES)
def test_no_json_value_gives_500(client, path, body):
    assert_valid_response(client.post(path, content=json.dumps(body)))


@given(st.integers(0, 50), st.binary(max_size=4))
def test_no_corrupt_body_gives_500(client, offset, inserted):
    content = b'{"user": "7", "where": {"price": {"min": 1.5}}}'
    corrupt = content[:offset] + inserted + content[offset + 1 :]
    assert_valid_response(client.post("/v1/recommend", content=corrupt))


@given(st.binary(max_size=6))
def test_no_search_text_gives_500(client, text):
    encoded = "".join(f"%{byte:02x}" for byte in text)
    assert_valid_response(client.get(f"/v1/items?query={encoded}"))


@pytest.mark.parametrize(
    ("body", "field"),
    [
        ({"usr": 1}, "usr"),
        ({"user": 1.5}, "user"),
        ({"user": True}, "user"),
        ({"user": "x" * 1025}, "user"),
        ({"k": "5"}, "k"),
        ({"k": 0}, "k"),
        ({"k": 1001}, "k"),
        ({"after": 5}, "after"),
        ({"after": [1] * 1001}, "after"),
        ({"exclude": [1, None]}, "exclude.1"),
        ({"items": [1] * 10_001}, "items"),
        ({"events": [{"item": 1}] * 1001}, "events"),
        ({"events": [{"item": 1}, {}]}, "events.1.item"),
        ({"events": [{"item": 1, "when": 1}]}, "events.0.when"),
        ({"events": [{"item": 1, "rating": float("nan")}]}, "events.0.rating"),
        ({"events": [{"item": 1, "time": "soon"}]}, "events.0.time"),
        ({"where": {"colour": "red"}}, "where.colour"),
        ({"where": {"price": None}}, "where.price"),
        ({"where": {"price": [1, [2]]}}, "where.price.1"),
        ({"where": {"price": {"gt": 1}}}, "where.price.gt"),
        ({"where": {"price": {"max": float("inf")}}}, "where.price.max"),
        ({"max_per": {"category": 0}}, "max_per.category"),
    ],
)
def test_error_names_the_field(client, body, field):
    response = client.post("/v1/recommend", content=json.dumps(body))
    assert (response.status_code, response.json()["error"]["field"]) == (422, field)


@pytest.mark.parametrize(
    "content",
    [b"", b"[]", b"user=1", b'{"user": "\xff"}', b'{"user": "\\ud800"}', b"[" * 100_000],
    ids=["empty", "array", "form", "latin-1", "surrogate", "deep"],
)
def test_malformed_body_gives_400(client, content):
    response = client.post("/v1/recommend", content=content)
    assert (response.status_code, response.json()["error"]["field"]) == (400, "body")


def test_byte_order_mark_is_accepted(client):
    response = client.post("/v1/recommend", content='{"k": 2}\r\n'.encode("utf-8-sig"))
    assert len(response.json()["items"]) == 2


@pytest.mark.parametrize(("size", "status_code"), [(1 << 20, 200), ((1 << 20) + 1, 413)])
def test_body_size_limit(client, size, status_code):
    assert client.post("/v1/recommend", content=b"{}".ljust(size)).status_code == status_code


@pytest.mark.parametrize(
    ("headers", "expected_count"), [({}, 17), ({"content-length": "9" * 9}, 0)]
)
def test_large_body_is_rejected_before_its_end(headers, expected_count):
    sent_chunks = []

    async def generate_chunks():
        for index in range(100):
            sent_chunks.append(index)
            yield b" " * 65_536

    async def send_request():
        transport = httpx.ASGITransport(create_gateway())
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            return await client.post("/v1/recommend", content=generate_chunks(), headers=headers)

    response = asyncio.run(send_request())
    assert (response.status_code, response.json()["error"]["field"]) == (413, "body")
    assert len(sent_chunks) == expected_count
