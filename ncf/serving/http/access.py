"""Decide who may call the server: the API key, and the Host header on a loopback address."""

import hashlib
import hmac
import re
from dataclasses import dataclass, field
from ipaddress import ip_address

from ncf.core.errors import UserError
from ncf.serving.http.responses import HttpError

API_KEY_VARIABLE = "NCF_API_KEY"
PUBLIC_PATHS = frozenset({"/", "/healthz", "/openapi.json"})  # they hold no id and no title
LOOPBACK_HOST_PATTERN = r"localhost\.?|127(\.\d{1,3}){3}|\[::1\]"


@dataclass(frozen=True)
class AccessPolicy:
    host_pattern: re.Pattern[bytes] | None = None  # None allows any Host header
    # Comparing digests keeps the key's length out of the response time too.
    key_digest: bytes | None = field(default=None, repr=False)

    def check_request(self, path: str, host: bytes, authorization: bytes) -> None:
        """Raise HttpError unless the Host and Authorization headers allow a request for `path`."""
        # Through DNS rebinding, a web page can reach a loopback address under its own host name.
        if self.host_pattern and not self.host_pattern.fullmatch(host):
            message = (
                "The server listens on a loopback address, so the Host header must be localhost, "
                "127.0.0.1 or [::1]. A reverse proxy must set it to one of these."
            )
            raise HttpError(400, message, "Host")
        if self.key_digest is None or path in PUBLIC_PATHS:
            return
        scheme, _, token = authorization.partition(b" ")
        is_match = hmac.compare_digest(hashlib.sha256(token.strip()).digest(), self.key_digest)
        if not is_match or scheme.lower() != b"bearer":
            message = f"Send `Authorization: Bearer KEY`, with the server's {API_KEY_VARIABLE}."
            raise HttpError(401, message, "Authorization", {"WWW-Authenticate": "Bearer"})


def build_access_policy(
    host: str, address: str, api_key: str | None, no_auth: bool
) -> AccessPolicy:
    """Return the policy for --host `host`, which resolves to the IP address `address`."""
    key_digest = None
    if no_auth and api_key:
        raise UserError(f"--no-auth conflicts with {API_KEY_VARIABLE}. Remove one of them.")
    if api_key is not None and not no_auth:
        key = api_key.strip()  # a key that was read from a file often ends in a newline
        if not re.fullmatch(r"[!-~]+", key):
            raise UserError(
                f"{API_KEY_VARIABLE} is empty, or has a space or a character outside ASCII. Set "
                "it to a random token, such as the output of `openssl rand -hex 32`, or unset it."
            )
        key_digest = hashlib.sha256(key.encode()).digest()

    if ip_address(address).is_loopback:
        pattern = rf"({LOOPBACK_HOST_PATTERN}|{re.escape(host)})(:\d+)?"
        return AccessPolicy(re.compile(pattern.encode(), re.IGNORECASE), key_digest)
    if key_digest is None and not no_auth:
        raise UserError(
            f"--host {host} lets other machines read any user's recommendations. Set "
            f"{API_KEY_VARIABLE} to a secret token, or pass --no-auth if the network is trusted."
        )
    return AccessPolicy(None, key_digest)
