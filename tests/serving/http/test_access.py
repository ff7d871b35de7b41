"""The API key and the Host header. No test here opens a socket."""

import pytest

from ncf.core.errors import UserError
from ncf.serving.http.access import build_access_policy
from ncf.serving.http.metrics import ENDPOINTS
from ncf.serving.http.responses import HttpError
from tests.serving.http.servers import open_client


@pytest.fixture(scope="module")
def client():
    with open_client(api_key="secret\n") as client:
        yield client


def test_only_paths_without_data_are_public(client):
    paths = [path for path in ENDPOINTS if path != "other"]
    public_paths = {path for path in paths if client.get(path).status_code != 401}
    assert public_paths == {"/", "/healthz", "/openapi.json"}


@pytest.mark.parametrize(
    "value", [b"", b"secret", b"Basic secret", b"Bearer secre", b"Bearer \xe9"]
)
def test_wrong_key_gives_401(client, value):
    response = client.post("/v1/recommend", json={}, headers={"Authorization": value})
    assert (response.status_code, response.json()["error"]["field"]) == (401, "Authorization")
    assert response.headers["WWW-Authenticate"] == "Bearer"


@pytest.mark.parametrize("value", ["Bearer secret", "bearer  secret"])
def test_right_key_is_accepted(client, value):
    assert client.get("/v1/model", headers={"Authorization": value}).status_code == 200


@pytest.mark.parametrize(
    ("host", "status_code"),
    [
        ("LOCALHOST", 200),
        ("127.0.0.1:9000", 200),
        ("[::1]:8000", 200),
        ("shop.example", 400),
        ("localhost.shop.example", 400),
        ("127.0.0.1.shop.example:8000", 400),
        ("", 400),
    ],
)
def test_host_header_is_checked_on_loopback(client, host, status_code):
    assert client.get("/healthz", headers={"Host": host}).status_code == status_code


def test_other_address_takes_any_host_header_but_needs_the_key():
    policy = build_access_policy("0.0.0.0", "0.0.0.0", "secret", no_auth=False)
    policy.check_request("/v1/model", b"shop.example", b"Bearer secret")
    with pytest.raises(HttpError, match="NCF_API_KEY"):
        policy.check_request("/v1/model", b"shop.example", b"")


def test_no_auth_removes_both_checks():
    policy = build_access_policy("::", "::", None, no_auth=True)
    assert (policy.host_pattern, policy.key_digest) == (None, None)


@pytest.mark.parametrize(
    ("address", "api_key", "no_auth", "message"),
    [
        ("0.0.0.0", None, False, "Set NCF_API_KEY to a secret token, or pass --no-auth"),
        ("::", None, False, "lets other machines"),
        ("0.0.0.0", "", False, "NCF_API_KEY is empty"),
        ("127.0.0.1", "clé", False, "outside ASCII"),
        ("0.0.0.0", "secret", True, "--no-auth conflicts"),
    ],
)
def test_unsafe_options_are_rejected(address, api_key, no_auth, message):
    with pytest.raises(UserError, match=message):
        build_access_policy(address, address, api_key, no_auth)
