"""The schema, reader and template of gateway.toml."""

import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated

import msgspec

from ethotag.edge.errors import ErrorCode, EthotagError, check_format_version
from ethotag.host.devices.address import remove_repeated_options
from ethotag.host.jobs.diagnostics import emit_warning
from ethotag.host.network.access import Access
from ethotag.host.network.urls import check_name
from ethotag.host.parsing.encoding import read_text
from ethotag.host.parsing.toml import format_toml_line

FORMAT_VERSION = 1
FILE_NAME = "gateway.toml"
_MAX_BYTES = 1_000_000


class GatewaySettings(Access, frozen=True, kw_only=True, forbid_unknown_fields=True):
    format_version: int
    name: str
    groups: tuple[str, ...] = ()
    collars: tuple[str, ...] = ()
    broker: str | None = None
    max_results_mb: Annotated[float, msgspec.Meta(ge=0.1, le=1e9)] = 2000
    max_model_mb: Annotated[float, msgspec.Meta(gt=0, le=250)] = 64
    model_memory_mb: Annotated[int, msgspec.Meta(ge=64, le=10**7)] = 1024
    self_test_timeout_s: Annotated[float, msgspec.Meta(ge=1, le=240)] = 60

    def __post_init__(self) -> None:
        for name in (self.name, *self.groups):
            check_name(name)

    @property
    def max_model_bytes(self) -> int:
        return round(self.max_model_mb * 2**20)


def read_settings(directory: Path) -> GatewaySettings:
    """Read and validate gateway.toml in `directory`."""
    path = directory / FILE_NAME
    if not path.is_file():
        remedy = "Check the path, or make one with `ethotag gateway init`"
        raise EthotagError(
            f"this is not a gateway directory: it has no {FILE_NAME}",
            remedy,
            directory,
            code=ErrorCode.NOT_FOUND,
        )
    try:
        document = tomllib.loads(read_text(path, _MAX_BYTES))
        version = document.get("format_version")
        if isinstance(version, int):
            check_format_version(version, FORMAT_VERSION)
        settings = msgspec.convert(document, GatewaySettings)
    except (tomllib.TOMLDecodeError, msgspec.ValidationError, RecursionError) as error:
        raise EthotagError(str(error), "Correct the file", path, code=ErrorCode.INVALID_VALUE) from None
    except EthotagError as error:
        raise error.with_path(path) from None
    # Version 1 files may repeat an option, which `Address.parse` rejects.
    collars = tuple(map(remove_repeated_options, settings.collars))
    for stored_collar, collar in zip(settings.collars, collars, strict=True):
        if collar != stored_collar:
            message = f"the collar {stored_collar!r} repeats an option, and is read as {collar!r}"
            emit_warning("repeated_collar_option", message, path)
    return msgspec.structs.replace(settings, collars=collars)


def draft_settings(name: str, groups: Sequence[str], collars: Sequence[str], broker: str | None) -> str:
    """Return the text of a new, commented gateway.toml."""
    defaults = GatewaySettings(format_version=FORMAT_VERSION, name=name, groups=tuple(groups))
    return f"""\
# An ethotag gateway. Restart the service after changing this file.
format_version = {FORMAT_VERSION}

# Over MQTT, models are flashed to this name or to one of these groups. Give each gateway its own name.
{format_toml_line("name", name)}
{format_toml_line("groups", list(groups))}

# As for `ethotag stream`, such as "tsnd151:/dev/rfcomm0,animal=cow7".
{format_toml_line("collars", list(collars))}

# A broker is optional. Paths are relative to this directory.
{format_toml_line("broker", broker) if broker else '# broker = "mqtts://user@broker.example.org"'}
# password_file = "password.txt"
# ca_file = "ca.pem"

# max_results_mb = {defaults.max_results_mb}
# max_model_mb = {defaults.max_model_mb}
"""
