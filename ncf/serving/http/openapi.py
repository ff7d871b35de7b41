"""The OpenAPI schema. It is built on first use, which keeps it out of the start-up time."""

from typing import Any

from fastapi import FastAPI
from fastapi.openapi.utils import get_openapi
from pydantic import TypeAdapter

from ncf.serving.http.access import PUBLIC_PATHS
from ncf.serving.http.schemas import (
    MAX_BODY_BYTES,
    ErrorResponse,
    ListResponse,
    RecommendBody,
    SimilarBody,
)

BODY_TYPES = {"/v1/recommend": RecommendBody, "/v1/similar": SimilarBody}
REFERENCE_TEMPLATE = "#/components/schemas/{model}"


def build_openapi_schema(app: FastAPI) -> dict[str, Any]:
    """Return FastAPI's schema, with the bodies and errors that bypass FastAPI's validation."""
    schema = get_openapi(
        title="ncf",
        version="1",
        description=f"Recommendations from one export. A body may have {MAX_BODY_BYTES:,} bytes.",
        routes=app.routes,
    )
    schema_types: list[type] = [*BODY_TYPES.values(), ListResponse, ErrorResponse]
    _, definitions = TypeAdapter.json_schemas(
        [(schema_type, "validation", TypeAdapter(schema_type)) for schema_type in schema_types],
        ref_template=REFERENCE_TEMPLATE,
    )
    schema["components"] = {
        "schemas": definitions["$defs"],
        "securitySchemes": {"bearer": {"type": "http", "scheme": "bearer"}},
    }
    for path, operations in schema["paths"].items():
        for operation in operations.values():
            responses = operation["responses"]
            responses.pop("422", None)  # FastAPI's own error format
            responses["default"] = {"description": "An error", **_describe_content(ErrorResponse)}
            if path not in PUBLIC_PATHS:
                operation["security"] = [{"bearer": []}, {}]  # the key is optional on loopback
            if path in BODY_TYPES:
                operation["requestBody"] = {"required": True, **_describe_content(BODY_TYPES[path])}
                responses["200"] |= _describe_content(ListResponse)
    return schema


def _describe_content(schema_type: type) -> dict[str, Any]:
    reference = REFERENCE_TEMPLATE.format(model=schema_type.__name__)
    return {"content": {"application/json": {"schema": {"$ref": reference}}}}
