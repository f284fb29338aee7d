"""Escapes CSV cells against spreadsheet formula injection."""


def escape_formula(text: str) -> str:
    """Prefix an apostrophe if `text` starts like a formula, or like an already escaped formula."""
    unquoted = text.lstrip("'")
    is_formula = unquoted.lstrip().startswith(("=", "+", "-", "@")) or unquoted.startswith(("\t", "\r"))
    return f"'{text}" if is_formula else text


def unescape_formula(cell: str) -> str:
    """Invert `escape_formula`. An apostrophe that it would not have added is preserved."""
    return cell[1:] if cell and escape_formula(cell[1:]) == cell else cell
