"""Renders the C encoder and the JavaScript codec of a model's uplink payload."""

from ethotag.host.uplink.payload import DEFAULT_COMPANY_ID, FORMAT_VERSION, UplinkSchema
from ethotag.models.c_export.templating import create_environment

UPLINK_HEADER, UPLINK_SOURCE, UPLINK_CODEC = "ethotag_uplink.h", "ethotag_uplink.c", "ethotag_codec.js"


def render_uplink_sources(schema: UplinkSchema) -> dict[str, str]:
    """Return the text of each file by name, or no files if no payload form has room for the labels."""
    if not schema.layouts:
        return {}
    environment = create_environment()
    return {
        name: environment.get_template(f"{name}.jinja").render(
            schema=schema,
            layouts=list(schema.layouts.values()),
            format_version=FORMAT_VERSION,
            company_id=DEFAULT_COMPANY_ID,
        )
        for name in (UPLINK_HEADER, UPLINK_SOURCE, UPLINK_CODEC)
    }
