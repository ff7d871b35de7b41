"""The ASGI middleware around every request: access, unexpected errors, draining and metrics."""

import logging
import traceback
from time import perf_counter

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from ncf.serving.http.access import AccessPolicy
from ncf.serving.http.metrics import SharedMetrics
from ncf.serving.http.responses import INTERNAL_ERROR, HttpError

COMMON_HEADERS = [(b"cache-control", b"no-store"), (b"x-content-type-options", b"nosniff")]

logger = logging.getLogger(__name__)


class Gateway:
    def __init__(self, app: ASGIApp, policy: AccessPolicy, metrics: SharedMetrics) -> None:
        self._app = app
        self._policy = policy
        self._metrics = metrics
        self._extra_headers = COMMON_HEADERS

    def start_draining(self) -> None:
        """Close each connection after its next response, so that the client opens a new one."""
        self._extra_headers = [*COMMON_HEADERS, (b"connection", b"close")]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        start_time = perf_counter()
        path = scope["path"]
        has_responded = False

        async def send_and_record(message: Message) -> None:
            nonlocal has_responded
            if message["type"] == "http.response.start":
                has_responded = True
                message["headers"] = [*message["headers"], *self._extra_headers]
                self._metrics.record_request(path, message["status"], perf_counter() - start_time)
            await send(message)

        headers = dict(scope["headers"])
        try:
            self._policy.check_request(
                path, headers.get(b"host", b""), headers.get(b"authorization", b"")
            )
            await self._app(scope, receive, send_and_record)
        except HttpError as error:
            await error.build_response()(scope, receive, send_and_record)
        except Exception as error:
            logger.error("A request failed.\n%s", format_redacted_traceback(error))
            if not has_responded:  # FastAPI sends its 500 response, and then raises again
                await INTERNAL_ERROR.build_response()(scope, receive, send_and_record)


def format_redacted_traceback(error: BaseException) -> str:
    """Return the stack and the type of `error`, but not its message, which may hold user ids."""
    frames = "".join(traceback.format_tb(error.__traceback__))
    return f"{frames}{type(error).__name__} (its message may hold user data, and is omitted)"
