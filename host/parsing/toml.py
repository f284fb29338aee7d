"""Formats single TOML lines for the commented templates that ethotag writes."""

_MAX_INLINE_ITEMS = 2


def format_toml_line(key: str, value: str | float | list[str]) -> str:
    """Return ``key = value``. A list of more than two items has one item per line."""
    import tomlkit

    item = tomlkit.item(value)
    if isinstance(item, tomlkit.items.Array):
        item.multiline(len(item) > _MAX_INLINE_ITEMS)
    return f"{format_toml_key(key)} = {item.as_string()}"


def format_toml_key(key: str) -> str:
    """Return `key`, quoted unless it is a valid bare key."""
    import tomlkit

    return tomlkit.key(key).as_string()
