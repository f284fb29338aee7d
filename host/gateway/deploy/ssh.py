"""Requests through the system's OpenSSH client. The directory is sent on stdin, so no shell parses it."""

import re
import shlex
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import Any, BinaryIO

import msgspec
from msgspec.structs import replace

from ethotag.edge.errors import ErrorCode, EthotagError
from ethotag.host.gateway.control import execute_action
from ethotag.host.gateway.gateway import Gateway
from ethotag.host.gateway.protocol.control import ControlAction, ControlRequest, ControlResponse
from ethotag.host.gateway.protocol.messages import InstallRequest, InstallResponse
from ethotag.host.network.urls import Url

_MAX_REQUEST_BYTES = 16_384
_SSH_FAILED, _COMMAND_NOT_FOUND = 255, 127
_SSH_OPTIONS = ("ConnectTimeout=30", "ServerAliveInterval=30", "ClearAllForwardings=yes", "ForwardAgent=no")


def send_over_ssh(
    url: Url, content: bytes, request: InstallRequest, config: Path | None, program: str
) -> InstallResponse:
    """Send a request and its model to `ethotag gateway receive`. `program` is the remote ethotag path."""
    header = msgspec.json.encode(replace(request, target=_get_remote_directory(url)))
    return _run_receive(url, header + b"\n" + content, config, program, InstallResponse)


def execute_over_ssh(url: Url, action: ControlAction, config: Path | None, program: str) -> ControlResponse:
    """Send a control request to `ethotag gateway receive`, and return its response."""
    header = msgspec.json.encode(ControlRequest(_get_remote_directory(url), action))
    response = _run_receive(url, header + b"\n", config, program, dict[str, Any])
    try:
        return msgspec.convert(response, ControlResponse)
    except msgspec.ValidationError:  # Release 0.1.0 answers with an `InstallResponse`.
        raise EthotagError(
            "the gateway does not support this request",
            "Upgrade ethotag on it",
            code=ErrorCode.UNSUPPORTED_VERSION,
        ) from None


def _get_remote_directory(url: Url) -> str:
    return re.sub("^/~(/|$)", "./", url.path)


def _run_receive[T](url: Url, stdin: bytes, config: Path | None, program: str, response_type: type[T]) -> T:
    ssh = shutil.which("ssh")
    if not ssh:
        raise EthotagError(
            "ssh is not installed", "Install the OpenSSH client", code=ErrorCode.MISSING_DEPENDENCY
        )
    command = [ssh, "-T", *(f"-o{option}" for option in _SSH_OPTIONS)]
    for flag, value in (("-F", config), ("-l", url.user), ("-p", url.port)):
        if value:
            command += [flag, str(value)]
    # Remote commands start in the home directory, so a relative path replaces ~ expansion.
    command += ["--", url.host, f"{shlex.quote(re.sub('^~/', './', program))} gateway receive"]
    process = subprocess.run(command, input=stdin, capture_output=True)
    try:
        # The response is the last line, because a login script may print before it.
        return msgspec.json.decode(process.stdout.strip().rpartition(b"\n")[2], type=response_type)
    except ValueError, msgspec.MsgspecError:
        stderr_text = (
            " ".join(process.stderr.decode(errors="replace").split())[-400:] or f"status {process.returncode}"
        )
    remedy = {
        _SSH_FAILED: "Check that you can log in with ssh, and run `ethotag gateway status` there",
        _COMMAND_NOT_FOUND: "Set `remote_ethotag` to ethotag's path on the gateway",
    }.get(process.returncode, "See `ethotag gateway status` there")
    raise EthotagError(f"no response over ssh: {stderr_text}", remedy, code=ErrorCode.CONNECTION_FAILED)


def receive(stdin: BinaryIO) -> bytes:
    """Read a control request, or an install request and its model, from `stdin`. Return the response line."""
    header, control_request = stdin.readline(_MAX_REQUEST_BYTES), None
    with suppress(ValueError, msgspec.MsgspecError):
        control_request = msgspec.json.decode(header, type=ControlRequest)
    response = _execute_request(control_request) if control_request else _install_model(header, stdin)
    return b"\n" + msgspec.json.encode(response)


def _execute_request(request: ControlRequest) -> ControlResponse:
    try:
        return execute_action(Gateway(request.target), request.action)
    except (EthotagError, OSError, ValueError) as error:
        return ControlResponse("", str(error))


def _install_model(header: bytes, stdin: BinaryIO) -> InstallResponse:
    name = ""
    try:
        request = msgspec.json.decode(header, type=InstallRequest)
        gateway = Gateway(request.target)
        name = gateway.settings.name
        gateway.check_size(request.size_bytes)
        note = gateway.install(stdin.read(request.size_bytes), request.sha256, request.serial, "by ssh")
    except (EthotagError, OSError, ValueError, msgspec.MsgspecError) as error:
        return InstallResponse(name, False, str(error))
    return InstallResponse(name, True, note)
