"""The page at `/`: one document, whose Content-Security-Policy allows only its own inline code."""

import base64
import hashlib
from functools import cache
from importlib.resources import files

from starlette.responses import HTMLResponse


def build_page_response() -> HTMLResponse:
    html, policy = _assemble_page()
    headers = {"Content-Security-Policy": policy, "Referrer-Policy": "no-referrer"}
    return HTMLResponse(html, headers=headers)


@cache
def _assemble_page() -> tuple[str, str]:
    """Return the document and its Content-Security-Policy."""
    style = _read_asset("page.css")
    script = _read_asset("page.js")
    html = _read_asset("page.html")
    html = html.replace("<style></style>", f"<style>{style}</style>")
    html = html.replace("<script></script>", f"<script>{script}</script>")
    directives = [
        "default-src 'none'",
        f"style-src {_format_hash_source(style)}",
        f"script-src {_format_hash_source(script)}",
        "connect-src 'self'",
        "img-src data:",  # the empty icon
        "base-uri 'none'",
        "form-action 'none'",
        "frame-ancestors 'none'",
        "require-trusted-types-for 'script'",
    ]
    return html, "; ".join(directives)


def _read_asset(name: str) -> str:
    return (files("ncf.serving.http") / "static" / name).read_text(encoding="utf-8")


def _format_hash_source(source: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(source.encode()).digest()).decode()}'"
