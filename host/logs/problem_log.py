"""Collects the problems of one pass over a log, in bounded memory."""

from collections import Counter
from collections.abc import Callable

from ethotag.edge.signals.samples import Ints
from ethotag.host.parsing.names import format_count
from ethotag.host.timebase.timestamps import format_duration

MAX_LISTED_PROBLEMS = 10


class ProblemLog:
    """Lists the first problems of each kind, and counts the remainder."""

    def __init__(self) -> None:
        self._problems: list[tuple[str, str]] = []
        self._counts = Counter[str]()

    def add_problem(self, kind: str, message: str) -> None:
        self.add_problems(kind, range(1), lambda _: message)

    def add_problems(self, kind: str, indices: Ints | range, describe: Callable[[int], str]) -> None:
        """Count a problem for each of `indices`, and describe those that are within the listing limit."""
        remaining_count = max(MAX_LISTED_PROBLEMS - self._counts[kind], 0)
        self._counts[kind] += len(indices)
        self._problems += [(kind, describe(int(index))) for index in indices[:remaining_count]]

    def get_problems(self, omitted_kind: str | None = None) -> list[str]:
        return [message for kind, message in self._problems if kind != omitted_kind] + [
            f"There are {count - MAX_LISTED_PROBLEMS:,} more {kind}."
            for kind, count in self._counts.items()
            if count > MAX_LISTED_PROBLEMS and kind != omitted_kind
        ]


def describe_gap(sample_count: int, period_s: float, end_time: object) -> str:
    duration = format_duration(sample_count * period_s)
    return f"A gap of {format_count(sample_count, 'sample')} ({duration}) ends at {end_time}."
