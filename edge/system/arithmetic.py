"""Integer arithmetic that the standard library lacks."""


def ceil_div(numerator: int, denominator: int) -> int:
    """Return `numerator / denominator` rounded up, exactly for integers of any size."""
    return -(-numerator // denominator)
