"""The kernel's operators."""

from enum import StrEnum


class OpType(StrEnum):
    """Each value is the operator's name in model files. Members may be renamed; values must not change."""

    CHANNEL = "channel"
    CONSTANT = "constant"
    SERIES = "series"
    ADD = "add"
    SUB = "sub"
    MUL = "mul"
    FLOORDIV = "floordiv"
    ABS = "abs"
    MINIMUM = "minimum"
    MAXIMUM = "maximum"
    LESS = "less"
    WHERE = "where"
    ISQRT = "isqrt"
    LOOKUP = "lookup"
    SLICE = "part"
    ITEM = "item"
    SUM = "sum"
    REDUCE_MIN = "min"
    REDUCE_MAX = "max"
    SORT = "sort"
    DOT = "dot"
