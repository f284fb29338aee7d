"""Runs a simulator's playback beside the caller's ``async with`` block."""

import asyncio
from collections.abc import AsyncIterator, Coroutine
from contextlib import asynccontextmanager


@asynccontextmanager
async def run_in_background(*coroutines: Coroutine[object, object, None]) -> AsyncIterator[None]:
    """Cancel `coroutines` on exit. The first error, theirs or the block's, cancels the rest and is raised."""
    try:
        async with asyncio.TaskGroup() as task_group:
            tasks = list(map(task_group.create_task, coroutines))
            yield
            for task in tasks:
                task.cancel()
    except BaseExceptionGroup as errors:
        raise errors.exceptions[0] from errors.exceptions[0].__cause__
