"""Progress reporting. The library starts tasks, and the application installs a display for them."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from contextvars import ContextVar

AdvanceCallback = Callable[[float], None]
ProgressDisplay = Callable[[str, float | None], AbstractContextManager[AdvanceCallback]]

_display: ContextVar[ProgressDisplay | None] = ContextVar("display", default=None)


@contextmanager
def show_progress(display: ProgressDisplay | None) -> Iterator[None]:
    """Send the tasks started inside this block to `display`, or discard them if it is None."""
    token = _display.set(display)
    try:
        yield
    finally:
        _display.reset(token)


def start_task(title: str, total: float | None) -> AbstractContextManager[AdvanceCallback]:
    """Start a task of `total` steps. The block gets a callback that takes a step increment."""
    display = _display.get()
    return display(title, total) if display else nullcontext(lambda _: None)


def track_progress[T](items: Iterable[T], title: str, total: int) -> Iterator[T]:
    """Yield `items`, each as one step of a task."""
    with start_task(title, total) as advance:
        for item in items:
            yield item
            advance(1)
