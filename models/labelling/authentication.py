"""The labelling page's secret token, and the private files that contain it."""

import hashlib
import hmac
import html
import os
import re
import secrets
import tempfile
from contextlib import suppress
from pathlib import Path

from platformdirs import user_state_path

from ethotag.host.jobs.diagnostics import emit_warning

_TOKEN_BYTES = 24
_TOKEN_PATTERN = re.compile(rb"[0-9a-f]{%d}" % (2 * _TOKEN_BYTES))


def load_token(study_path: Path) -> str:
    """Return this user's token for the study. It is created on first use, and persists across restarts.

    A token file that is malformed or accessible to other users is replaced with a new token.
    """
    path = _get_private_path(study_path, ".token")
    with suppress(OSError):
        is_private = os.name == "nt" or not path.stat().st_mode & 0o077  # Windows uses the profile's ACL.
        if is_private and _TOKEN_PATTERN.fullmatch(content := path.read_bytes()):
            return content.decode()
    token = secrets.token_hex(_TOKEN_BYTES)
    try:
        _write_private_file(path, token)
    except OSError as error:
        message = f"Cannot write {path}: {error.strerror}. The page's URL will change after a restart."
        emit_warning("token_not_saved", message)
    return token


def derive_run_token(token: str, port: int, run_id: str) -> str:
    """Return the token that the page sends, valid for one server process. label.js has the same formula.

    An open page polls its port after the server exits, when another user can listen there. So the page's
    requests must not contain the persistent `token`.
    """
    return hmac.new(token.encode(), f"{port}:{run_id}".encode(), "sha256").hexdigest()


def write_redirect_file(study_path: Path, url: str) -> Path:
    """Write a private page that redirects to `url`. Other users can read a browser's command line."""
    path = _get_private_path(study_path, ".html")
    escaped_url = html.escape(url)
    _write_private_file(
        path,
        f'<!doctype html><meta http-equiv="refresh" content="0;url={escaped_url}">'
        f'<a href="{escaped_url}">Open the labelling page</a>',
    )
    return path


def _get_private_path(study_path: Path, suffix: str) -> Path:
    """Return a path in the user's state directory, because a study's directory is often shared."""
    digest = hashlib.sha256(bytes(study_path.resolve())).hexdigest()[:16]
    return user_state_path("ethotag", appauthor=False).absolute() / "tokens" / f"{digest}{suffix}"


def _write_private_file(path: Path, text: str) -> None:
    """Replace `path` atomically with a file that has mode 0600 from its creation."""
    path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
    with tempfile.NamedTemporaryFile("w", encoding="utf-8", dir=path.parent, delete_on_close=False) as file:
        file.write(text)
        file.close()
        Path(file.name).replace(path)
