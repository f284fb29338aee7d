"""The key structure of JSON values."""


def collect_key_paths(value, prefix=""):
    """Return the path of every key in `value`, as in ``.results[].label``."""
    if isinstance(value, list):
        return {path for element in value for path in collect_key_paths(element, f"{prefix}[]")}
    paths = set()
    if isinstance(value, dict):
        for key, child in value.items():
            paths |= {f"{prefix}.{key}"} | collect_key_paths(child, f"{prefix}.{key}")
    return paths
