"""The labelling page's server. Every request must have the token, and come from the page's own origin."""

import logging
import secrets
import socket
from collections.abc import Callable
from typing import Any

import msgspec
from flask import Flask, Response, abort, make_response, render_template, request
from waitress.server import create_server
from werkzeug.exceptions import HTTPException

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.models.labelling.authentication import derive_run_token, load_token
from ethotag.models.labelling.page_api import PageApi
from ethotag.models.labelling.session import Labelling

DEFAULT_PORT = 8765
_LOOPBACK = "127.0.0.1"
_MAX_REQUEST_BYTES = 10_000
# A video that is being streamed holds a thread.
_THREADS = 8
_HEADERS = {
    "Content-Security-Policy": "default-src 'self'; img-src 'self' data:; frame-ancestors 'none'",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Referrer-Policy": "no-referrer",  # The page's URL contains the token.
    "X-Content-Type-Options": "nosniff",
}


def _check_request_origin(port: int) -> None:
    """Reject cross-site requests and DNS rebinding."""
    hosts = {f"{name}:{port}".removesuffix(":80") for name in (_LOOPBACK, "localhost")}
    host = request.headers.get("Host", "").lower()
    is_same_origin = request.headers.get("Origin", f"http://{host}") == f"http://{host}"
    is_same_site = (
        request.headers.get("Sec-Fetch-Site", "none") in ("none", "same-origin") or request.path == "/"
    )
    if not (host in hosts and is_same_origin and is_same_site):
        abort(403, f"Only the page at http://{_LOOPBACK}:{port}/ may use this server.")
    if request.method == "POST" and not request.is_json:
        abort(415, "Send JSON.")


def _require_token(valid_tokens: tuple[str, ...], run_id: str) -> None:
    """The token is a query parameter. A browser would send a cookie to every port of this host."""
    received = request.args.getlist("token")
    if len(received) != 1 or not any(
        secrets.compare_digest(received[0].encode(), token.encode()) for token in valid_tokens
    ):
        message = "The token is missing or invalid. Open the full URL that ethotag label printed."
        abort(make_response({"error": message, "run_id": run_id}, 403))


def make_app(labelling: Labelling, port: int, token: str) -> Flask:
    app = Flask(__name__, static_folder="page", template_folder="page")
    app.json.sort_keys = False  # type: ignore[attr-defined]  # An audit's budget is in class order.
    # Row and video indices are valid only within one server process.
    run_id = secrets.token_hex(16)
    run_token = derive_run_token(token, port, run_id)
    PageApi(labelling, run_id, run_token).register_routes(app)
    app.before_request(lambda: _check_request_origin(port))
    app.before_request(lambda: _require_token((token, run_token), run_id))
    app.after_request(_add_security_headers)
    app.add_url_rule("/", "page", lambda: render_template("index.html", run_id=run_id, run_token=run_token))
    for error_type in (HTTPException, EthotagError, msgspec.DecodeError, UnicodeError, OSError):
        app.register_error_handler(error_type, _make_error_response)
    return app


def _add_security_headers(response: Response) -> Response:
    response.headers.update(_HEADERS | {"Cache-Control": "no-cache"})
    if request.path.endswith(".js"):
        response.mimetype = "text/javascript"  # Windows may have it registered as plain text.
    return response


def _make_error_response(error: Exception) -> tuple[dict[str, Any], int]:
    if isinstance(error, HTTPException):
        return {"error": error.description}, error.code or 500
    if isinstance(error, OSError):
        return {"error": f"That was not saved: {error.strerror or error}."}, 500
    return {"error": f"{str(error)[:1].upper()}{str(error)[1:]}"}, 400


def _open_listener(port: int | None) -> socket.socket:
    try:
        return socket.create_server((_LOOPBACK, DEFAULT_PORT if port is None else port))
    except OSError as error:
        if port is None:  # The default port is in use or, on Windows, reserved.
            return _open_listener(0)
        cause = f"cannot listen on port {port}: {error.strerror}"
        raise EthotagError(cause, "Choose another `port`", code=ErrorCode.RESOURCE_BUSY) from None


def serve_page(labelling: Labelling, port: int | None = None, ready: Callable[[str], object] = print) -> None:
    """Serve the labelling page on 127.0.0.1 until Ctrl-C.

    Args:
        labelling: An open labelling session.
        port: The TCP port, by default 8765, or a free port if that is in use.
        ready: Called with the page's URL, including its token, when the server is listening.

    Raises:
        EthotagError: `port` is not available.
    """
    assert labelling.study.path
    token = load_token(labelling.study.path)
    with _open_listener(port) as listener:
        port = listener.getsockname()[1]
        # It logs a warning for every queued request.
        logging.getLogger("waitress.queue").setLevel(logging.ERROR)
        labelling.start_background_training()
        server = create_server(
            make_app(labelling, port, token),
            sockets=[listener],
            threads=_THREADS,
            max_request_body_size=_MAX_REQUEST_BYTES,
        )
        ready(f"http://{_LOOPBACK}:{port}/?token={token}")
        server.run()
