"""Answer the list endpoints: cheap requests on the event loop, and costly ones on a thread."""

import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from starlette.requests import Request
from starlette.responses import Response

from ncf.core.errors import UserError
from ncf.serving.http.responses import HttpError, JsonResponse
from ncf.serving.http.schemas import (
    MAX_BODY_BYTES,
    ListBody,
    RecommendBody,
    SimilarBody,
    parse_body,
)
from ncf.serving.service import FieldError, ListResult, ListService

ResultT = TypeVar("ResultT")

# Up to these sizes, a handoff to a thread would be a large part of the request's time.
MAX_INLINE_K = 100
MAX_INLINE_BODY_BYTES = 8_192
MAX_QUEUED_REQUESTS = 256


class BackgroundRunner:
    """Runs costly calls one at a time, so that together they compete as one with the event loop."""

    def __init__(self) -> None:
        self._executor = ThreadPoolExecutor(1)  # its thread starts on first use, after the fork
        self._queued_count = 0

    async def run(self, function: Callable[[], ResultT]) -> ResultT:
        if self._queued_count >= MAX_QUEUED_REQUESTS:
            message = f"{MAX_QUEUED_REQUESTS} costly requests are already queued. Retry later."
            raise HttpError(503, message, headers={"Retry-After": "1"})
        self._queued_count += 1
        try:
            return await asyncio.get_running_loop().run_in_executor(self._executor, function)
        finally:
            self._queued_count -= 1


class ListEndpoints:
    def __init__(self, service: ListService, runner: BackgroundRunner) -> None:
        self._service = service
        self._runner = runner
        self._version = service.info["version"]

    async def recommend(self, request: Request) -> Response:
        """List items for a user, a visitor's events or a basket."""
        content = await _read_body(request)
        body = parse_body(RecommendBody, content)
        is_costly = body.explain or _is_large(body, content)
        return await self._answer(self._service.recommend, body, is_costly)

    async def similar(self, request: Request) -> Response:
        """List the items that are most similar to one item."""
        content = await _read_body(request)
        body = parse_body(SimilarBody, content)
        return await self._answer(self._service.similar, body, _is_large(body, content))

    async def _answer(
        self, method: Callable[..., ListResult], body: ListBody, is_costly: bool
    ) -> Response:
        if is_costly:
            return await self._runner.run(lambda: self._build_response(method, body))
        return self._build_response(method, body)

    def _build_response(self, method: Callable[..., ListResult], body: ListBody) -> Response:
        try:
            result = method(**vars(body))
        except UserError as error:
            field = error.field if isinstance(error, FieldError) else "body"
            raise HttpError(422, str(error), field) from None
        content = {"model": self._version, "items": result.items}
        if result.warnings:
            content["warnings"] = result.warnings
        return JsonResponse(content)


def _is_large(body: ListBody, content: bytes) -> bool:
    return body.k > MAX_INLINE_K or len(content) > MAX_INLINE_BODY_BYTES


async def _read_body(request: Request) -> bytes:
    """Return the body. Raise HttpError as soon as it is known to exceed MAX_BODY_BYTES."""
    if request.scope["query_string"] and request.query_params:
        name = next(iter(request.query_params))
        raise HttpError(422, f"Send `{name}` in the JSON body, not in the query string.", name)
    for name, value in request.scope["headers"]:
        if name == b"content-length":
            _check_body_size(float(value))  # `int` limits the digits, even leading zeros
    content = bytearray()
    while True:
        message = await request.receive()
        if message["type"] == "http.disconnect":
            raise HttpError(400, "The connection closed before the body ended.", "body")
        content += message.get("body", b"")
        _check_body_size(len(content))
        if not message.get("more_body"):
            return bytes(content)


def _check_body_size(byte_count: float) -> None:
    if byte_count > MAX_BODY_BYTES:
        message = f"The body exceeds {MAX_BODY_BYTES:,} bytes. Send fewer ids or events."
        raise HttpError(413, message, "body")
