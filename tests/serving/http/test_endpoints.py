"""The endpoints, in process."""

import asyncio
import gc
import weakref
from threading import Event

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from ncf.api import FittedModel
from ncf.serving.http import lists
from ncf.serving.http.metrics import ENDPOINTS
from ncf.serving.service import ListResult, ListService
from tests.doc_examples import read_code_blocks
from tests.serving.http.servers import build_shop, create_gateway, get_category, open_client


@pytest.fixture(scope="module")
def client():
    with open_client() as client:
        yield client


def get_item_ids(response):
    assert response.status_code == 200, response.text
    return [item["item"] for item in response.json()["items"]]


def test_recommend_matches_the_python_api(client):
    expected = FittedModel(build_shop()).recommend(["7"], k=4)
    response = client.post("/v1/recommend", json={"user": 7, "k": 4})
    assert get_item_ids(response) == list(expected["item"])
    content = response.json()
    assert list(content) == ["model", "items"]
    assert content["model"] == client.get("/v1/model").json()["version"]
    assert list(content["items"][0]) == ["item", "title", "score", "source"]
    assert [item["score"] for item in content["items"]] == pytest.approx(list(expected["score"]))


def test_similar_matches_the_python_api(client):
    expected = FittedModel(build_shop()).similar(["5"], k=3)
    response = client.post("/v1/similar", json={"item": 5, "k": 3})
    assert get_item_ids(response) == list(expected["similar"])


def test_filters_and_events_reach_the_model(client):
    body = {
        "events": [{"item": 5, "time": "2002-01-01", "rating": 5}, {"item": "9", "time": 2e9}],
        "where": {"category": ["kitchen", "toys"], "price": {"min": 20, "max": None}},
        "max_per": {"category": 2},
        "exclude": [25],
        "explain": True,
    }
    response = client.post("/v1/recommend", json=body)
    item_ids = get_item_ids(response)
    assert sorted(map(get_category, item_ids)) == ["kitchen", "kitchen", "toys", "toys"]
    assert all(int(item_id) >= 20 and item_id != "25" for item_id in item_ids)
    assert all(item["because"] for item in response.json()["items"])


def test_documented_body_is_accepted(client):
    (body,) = read_code_blocks("docs/serving.md", "json")
    assert len(get_item_ids(client.post("/v1/recommend", content=body))) == 10


def test_unknown_user_gets_a_list_and_a_warning(client):
    response = client.post("/v1/recommend", json={"user": "nobody"})
    assert len(get_item_ids(response)) == 10
    assert "nobody" in response.json()["warnings"][0]


def test_search_finds_a_title(client):
    assert get_item_ids(client.get("/v1/items?query=item+157&limit=1")) == ["157"]


@pytest.mark.parametrize(
    ("method", "path", "status_code", "field"),
    [
        ("GET", "/docs", 404, None),
        ("GET", "/redoc", 404, None),
        ("POST", "/v1/recommend/", 404, None),
        ("GET", "/v1/recommend", 405, None),
        ("POST", "/v1/recommend?user=1", 422, "user"),
        ("GET", "/v1/items?limit=101", 422, "limit"),
        ("GET", "/v1/items?text=a", 422, "text"),
    ],
)
def test_routing_errors_are_json(client, method, path, status_code, field):
    response = client.request(method, path)
    assert (response.status_code, response.json()["error"]["field"]) == (status_code, field)


def test_openapi_schema_describes_the_bodies(client):
    schema = client.get("/openapi.json").json()
    definitions = schema["components"]["schemas"]
    body = schema["paths"]["/v1/recommend"]["post"]["requestBody"]["content"]["application/json"]
    body_schema = definitions[body["schema"]["$ref"].rpartition("/")[2]]
    assert body_schema["additionalProperties"] is False
    assert body_schema["properties"]["k"]["maximum"] == 1000
    assert {choice["type"] for choice in definitions["Event"]["properties"]["item"]["anyOf"]} == {
        "string",
        "integer",
    }
    assert set(schema["paths"]) == set(ENDPOINTS) - {"/", "/openapi.json", "other"}


def test_nan_and_lone_surrogates_give_valid_json():
    service = ListService(build_shop())
    service.recommend = lambda **_: ListResult([{"title": "\udc80", "score": float("nan")}], [])
    with open_client(service) as client:
        response = client.post("/v1/recommend", json={})
    assert b'[{"title":"?","score":null}]' in response.content


@pytest.mark.parametrize("explain", [False, True])
def test_internal_error_reveals_no_user_id(caplog, explain):
    service = ListService(build_shop())
    service.recommend = lambda user, **_: {}[user]
    body = {"user": "alice@example.com", "explain": explain}
    with open_client(service) as client:
        response = client.post("/v1/recommend", json=body)
        client.get("/users/alice")
        metrics_text = client.get("/metrics").text
    server_log = "".join(r.getMessage() for r in caplog.records if r.name.startswith("ncf"))
    assert response.status_code == 500
    assert "Internal error" in response.json()["error"]["message"]
    assert "KeyError" in server_log
    assert "alice" not in server_log + response.text + metrics_text
    counts = {
        (sample.labels["endpoint"], sample.labels["status"]): sample.value
        for family in text_string_to_metric_families(metrics_text)
        for sample in family.samples
        if sample.name == "ncf_requests_total"
    }
    assert counts == {("/v1/recommend", "500"): 1, ("other", "404"): 1}


def test_internal_error_in_a_fastapi_route_gives_json():
    service = ListService(build_shop())
    service.sample_users = lambda count: 1 / 0
    with open_client(service) as client:
        response = client.get("/v1/users")
    assert (response.status_code, list(response.json())) == (500, ["error"])


def test_costly_request_blocks_no_cheap_one_and_the_queue_is_bounded(monkeypatch):
    monkeypatch.setattr(lists, "MAX_QUEUED_REQUESTS", 1)
    has_started = Event()
    may_finish = Event()

    def recommend(explain, **_):
        if explain:
            has_started.set()
            assert may_finish.wait(10)
        return ListResult([], [])

    async def send_requests():
        transport = httpx.ASGITransport(create_gateway(service))
        async with httpx.AsyncClient(transport=transport, base_url="http://localhost") as client:
            costly = asyncio.create_task(client.post("/v1/recommend", json={"explain": True}))
            await asyncio.to_thread(has_started.wait, 10)
            responses = [
                await client.get("/healthz"),
                await client.post("/v1/recommend", json={}),
                await client.post("/v1/recommend", json={"k": 500}),
            ]
            may_finish.set()
            return [response.status_code for response in (*responses, await costly)]

    service = ListService(build_shop())
    service.recommend = recommend
    assert asyncio.run(send_requests()) == [200, 200, 503, 200]


def test_discarded_app_releases_its_model():
    service = ListService(build_shop())
    reference = weakref.ref(service)
    with open_client(service) as client:
        assert client.get("/openapi.json").status_code == 200
    del service, client
    gc.collect()
    assert reference() is None
