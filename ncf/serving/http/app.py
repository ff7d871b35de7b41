"""The FastAPI application for one loaded model: its routes, error handlers and OpenAPI schema."""

from functools import cache
from typing import Annotated

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, CollectorRegistry, Info, generate_latest
from pydantic import BaseModel, ConfigDict, Field
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp, Receive, Scope, Send

from ncf.serving.http.lists import BackgroundRunner, ListEndpoints
from ncf.serving.http.metrics import SharedMetrics
from ncf.serving.http.openapi import build_openapi_schema
from ncf.serving.http.page import build_page_response
from ncf.serving.http.responses import INTERNAL_ERROR, HttpError, JsonResponse
from ncf.serving.http.schemas import MAX_TEXT_LENGTH
from ncf.serving.service import ListService

MAX_SEARCH_LIMIT = 100
SAMPLE_USER_COUNT = 20


class SearchQuery(BaseModel):
    model_config = ConfigDict(extra="forbid")

    query: str = Field("", max_length=MAX_TEXT_LENGTH)
    limit: int = Field(20, ge=1, le=MAX_SEARCH_LIMIT)


def create_app(service: ListService, metrics: SharedMetrics) -> ASGIApp:
    app = FastAPI(
        openapi_url=None,  # which also disables the docs pages, whose scripts come from a CDN
        redirect_slashes=False,
        telemetry={"tracing": False, "metrics": False, "logs": False},  # they record exceptions
        exception_handlers=dict.fromkeys(
            (HttpError, HTTPException, RequestValidationError, Exception), _handle_error
        ),
    )
    runner = BackgroundRunner()
    lists = ListEndpoints(service, runner)
    list_endpoints = {"/v1/recommend": lists.recommend, "/v1/similar": lists.similar}
    for path, endpoint in list_endpoints.items():
        app.post(path)(endpoint)  # for the schema, and for the 405 of other methods
    _add_model_routes(app, service, runner)
    _add_server_routes(app, service, metrics)

    async def dispatch_request(scope: Scope, receive: Receive, send: Send) -> None:
        """Call a list endpoint directly: FastAPI's middleware would double the time around it."""
        if scope["method"] == "POST" and (endpoint := list_endpoints.get(scope["path"])):
            response = await endpoint(Request(scope, receive))
            await response(scope, receive, send)
        else:
            await app(scope, receive, send)

    return dispatch_request


def _add_model_routes(app: FastAPI, service: ListService, runner: BackgroundRunner) -> None:
    @app.get("/v1/model")
    async def get_model() -> Response:
        """The model's name and version, the end of its data, and its validation metrics."""
        return JsonResponse(service.info)

    @app.get("/v1/items")
    async def search_items(search: Annotated[SearchQuery, Query()]) -> Response:
        """Search the catalog by id or title. An empty query gives popular items."""
        items = await runner.run(lambda: service.search_items(search.query, search.limit))
        return JsonResponse({"items": items})

    @app.get("/v1/columns")
    async def describe_columns() -> Response:
        """The columns that `where` and `max_per` take, with their ranges and frequent values."""
        return JsonResponse({"columns": await runner.run(service.describe_columns)})

    @app.get("/v1/users")
    async def sample_users() -> Response:
        """A few ids of known users."""
        users = await runner.run(lambda: service.sample_users(SAMPLE_USER_COUNT))
        return JsonResponse({"users": users})


def _add_server_routes(app: FastAPI, service: ListService, metrics: SharedMetrics) -> None:
    version = service.info["version"]
    registry = CollectorRegistry()
    registry.register(metrics)
    model_labels = {"model": service.info["model"], "version": version}
    Info("ncf_model", "The served model.", registry=registry).info(model_labels)
    get_schema = cache(lambda: build_openapi_schema(app))

    @app.head("/healthz", include_in_schema=False)
    @app.get("/healthz")
    async def get_health() -> Response:
        """Readiness. The port opens only once the model is warm."""
        return JsonResponse({"status": "ok", "model": version})

    @app.get("/metrics", response_class=Response)
    async def get_metrics() -> Response:
        """Prometheus metrics, summed over all workers."""
        return Response(generate_latest(registry), media_type=CONTENT_TYPE_PLAIN_0_0_4)

    @app.get("/openapi.json", include_in_schema=False)
    async def get_openapi_schema() -> Response:
        return JsonResponse(get_schema())

    @app.get("/", include_in_schema=False)
    async def get_page() -> Response:
        return build_page_response()


async def _handle_error(request: Request, error: Exception) -> Response:
    return _convert_error(error).build_response()


def _convert_error(error: Exception) -> HttpError:
    if isinstance(error, HttpError):
        return error
    if isinstance(error, RequestValidationError):
        details = error.errors()[0]
        field = str(details["loc"][-1])
        return HttpError(422, f"Invalid query parameter `{field}`: {details['msg']}.", field)
    if isinstance(error, HTTPException):
        message = f"{error.detail}. /openapi.json lists the paths and their methods."
        return HttpError(error.status_code, message, headers=error.headers)
    return INTERNAL_ERROR
