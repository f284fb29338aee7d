"""Parses broker and gateway URLs. Each part is validated, because it reaches a command line or a topic."""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from os import PathLike, fspath
from os.path import realpath
from urllib.parse import unquote, urlsplit

from ethotag.edge.errors import ErrorCode, EthotagError

PathArgument = str | PathLike[str]
Targets = PathArgument | Sequence[PathArgument]
NAME_PATTERN = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,62}")
_USER_PATTERN = re.compile(r"\w[\w.@-]{0,63}", re.ASCII)
_HOST_PATTERN = re.compile(r"[A-Za-z0-9_][A-Za-z0-9_.-]{0,252}|[0-9A-Fa-f:.]{2,45}")
_URL_SYNTAX = "ssh://[user@]host[:port]/path or mqtt[s]://[user@]broker[:port]/name"


@dataclass(frozen=True)
class Url:
    scheme: str
    user: str | None
    host: str
    port: int | None
    path: str


def check_name(name: str) -> None:
    """Validate a gateway or group name. It is used in MQTT topics, where / + # and $ are reserved."""
    if not NAME_PATTERN.fullmatch(name):
        raise EthotagError(
            f"{name[:80]!r} is not a valid gateway or group name",
            "Use up to 63 of A-Z a-z 0-9 _ . - and begin with a letter or digit",
            code=ErrorCode.INVALID_VALUE,
        )


def parse_url(text: str) -> Url:
    """Parse an ssh or MQTT URL. Errors never include `text`, which might contain a password."""
    try:
        parts = urlsplit(text, allow_fragments=False)
        port = parts.port
    except ValueError:
        raise EthotagError(
            "the URL's host or port is invalid", f"Write it as {_URL_SYNTAX}", code=ErrorCode.INVALID_ARGUMENT
        ) from None
    # With a slash in the password, `urlsplit` treats the rest of it as the path.
    if parts.password is not None or (parts.scheme != "ssh" and "@" in parts.path):
        raise EthotagError(
            "a URL must not contain a password",
            "For MQTT, use a password file or ETHOTAG_MQTT_PASSWORD. For ssh, use a key",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    # `parts.hostname` is lower-cased, but ssh host aliases are case-sensitive.
    host = re.sub(r":\d*$", "", parts.netloc.rpartition("@")[2]).removeprefix("[").removesuffix("]")
    if (
        parts.scheme not in ("ssh", "mqtt", "mqtts")
        or not _HOST_PATTERN.fullmatch(host)
        or not text.isprintable()
        or "?" in text
        or port == 0
    ):
        raise EthotagError(
            "the URL has an unsupported scheme, an invalid host or invalid characters",
            f"Write it as {_URL_SYNTAX}",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    user = unquote(parts.username) if parts.username else None
    return Url(parts.scheme, user, host, port, unquote(parts.path))


def parse_broker(text: str) -> Url:
    url = parse_url(text)
    if url.scheme == "ssh" or url.path.strip("/"):
        raise EthotagError(
            "the broker's URL is not valid",
            "Write it as mqtt[s]://[user@]host[:port]",
            code=ErrorCode.INVALID_ARGUMENT,
        )
    return url


def _check_ssh_url(url: Url) -> None:
    if not url.path.strip("/") or "\0" in url.path or not _USER_PATTERN.fullmatch(url.user or "anyone"):
        raise EthotagError(
            "an ssh URL's user or path is not valid",
            "Write it as ssh://[user@]host/path",
            code=ErrorCode.INVALID_ARGUMENT,
        )


def parse_targets(targets: Targets) -> dict[str, Url | None]:
    """Validate `targets`, and return the URL of each distinct one, or None for a directory."""
    urls: dict[str, Url | None] = {}
    seen_keys: set[object] = set()
    for argument in [targets] if isinstance(targets, str | PathLike) else targets:
        target = fspath(argument)
        url = parse_url(target) if "://" in target else None
        if url and url.scheme == "ssh":
            _check_ssh_url(url)
        elif url:
            check_name(url.path.strip("/"))
        # A rollback of two spellings of one target would undo itself.
        key = (url.scheme, url.user, url.host, url.port, url.path.rstrip("/")) if url else realpath(target)
        if key not in seen_keys:
            seen_keys.add(key)
            urls[target] = url
    return urls
