"""Renders the systemd unit for a gateway directory."""

import sys
from importlib.resources import files
from os import PathLike
from pathlib import Path
from string import Template

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.gateway import Gateway


def systemd_unit(folder: str | PathLike[str]) -> str:
    """Render a unit that runs this installation of ethotag as the owner of the directory `folder`."""
    if sys.platform != "linux":
        raise EthotagError(
            "a systemd unit needs Linux",
            "Run this command on the gateway itself",
            code=ErrorCode.UNSUPPORTED_OPERATION,
        )
    gateway = Gateway(folder)
    path = gateway.folder.resolve()
    template = files("ethotag.host.gateway").joinpath("ethotag-gateway.service").read_text("utf-8")
    return Template(template).substitute(
        name=gateway.settings.name,
        python=_quote_path(Path(sys.executable)),
        directory=_quote_path(path),
        directory_argument=_quote_path(path).replace("$", "$$"),
        user=path.stat().st_uid,
    )


def _quote_path(path: Path) -> str:
    text = path.as_posix()
    if not text.isprintable() or '"' in text or "\\" in text:
        raise EthotagError(
            "systemd does not support this path",
            "Use one without quotes or backslashes",
            path,
            code=ErrorCode.INVALID_ARGUMENT,
        )
    return f'"{text.replace("%", "%%")}"'
