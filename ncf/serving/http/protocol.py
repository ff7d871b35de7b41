"""uvicorn's HTTP protocol, with JSON errors and bounds on what a client can hold open."""

import asyncio

from uvicorn.protocols.http.httptools_impl import STATUS_LINE, HttpToolsProtocol

from ncf.serving.http.responses import HttpError

MAX_HEADER_BYTES = 65_536


class BoundedProtocol(HttpToolsProtocol):
    """uvicorn buffers headers of any size, and times out only between complete requests."""

    _header_byte_count = 0

    def connection_made(self, transport: asyncio.Transport) -> None:  # type: ignore[override]
        super().connection_made(transport)
        self._start_idle_timeout()

    def data_received(self, data: bytes | memoryview) -> None:
        previous_cycle = self.cycle
        super().data_received(data)
        if self.transport.is_closing():
            return
        # uvicorn creates a scope at a request's first byte, and its cycle after the last header.
        is_reading_headers = self.cycle is None or self.cycle.scope is not self.scope
        if self.cycle is not previous_cycle:
            self._header_byte_count = 0
        elif is_reading_headers:
            self._header_byte_count += len(data)
        if self._header_byte_count > MAX_HEADER_BYTES:
            self._send_error(HttpError(431, f"The headers exceed {MAX_HEADER_BYTES:,} bytes."))
        elif is_reading_headers or self.cycle.more_body or self.cycle.response_complete:
            self._start_idle_timeout()

    def send_400_response(self, msg: str) -> None:
        self._send_error(HttpError(400, "The request is not valid HTTP/1.1."))

    def _start_idle_timeout(self) -> None:
        self._unset_keepalive_if_required()
        self.timeout_keep_alive_task = self.loop.call_later(
            self.timeout_keep_alive, self.timeout_keep_alive_handler
        )

    def _send_error(self, error: HttpError) -> None:
        response = error.build_response()
        headers = [*response.raw_headers, (b"connection", b"close")]
        header_lines = b"".join(b"%s: %s\r\n" % header for header in headers)
        self.transport.write(
            STATUS_LINE[error.status_code] + header_lines + b"\r\n" + response.body
        )
        self.transport.close()
