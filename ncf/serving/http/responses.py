"""JSON responses, and the error that becomes one."""

import json
from collections.abc import Mapping

from pydantic_core import PydanticSerializationError, from_json, to_json
from starlette.responses import JSONResponse


class JsonResponse(JSONResponse):
    def render(self, content: object) -> bytes:
        return encode_json(content)


class HttpError(Exception):
    """A rejected request. `field` is the key, query parameter or header at fault, if any is."""

    def __init__(
        self,
        status_code: int,
        message: str,
        field: str | None = None,
        headers: Mapping[str, str] | None = None,
    ) -> None:
        super().__init__(message)
        self.status_code = status_code
        self.field = field
        self.headers = headers

    def build_response(self) -> JsonResponse:
        content = {"error": {"field": self.field, "message": str(self)}}
        return JsonResponse(content, self.status_code, self.headers)


INTERNAL_ERROR = HttpError(500, "Internal error. The server's log has the traceback.")


def encode_json(content: object) -> bytes:
    r"""Return strict JSON: NaN and infinity become null, and a lone surrogate becomes `?`.

    >>> encode_json([float("nan"), "a\ud800"])
    b'[null,"a?"]'
    """
    try:
        return to_json(content, inf_nan_mode="null")
    except (PydanticSerializationError, UnicodeEncodeError):
        encoded = json.dumps(content, ensure_ascii=False).encode(errors="replace")
        return to_json(from_json(encoded), inf_nan_mode="null")
