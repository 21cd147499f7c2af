"""The threads in which the event loop runs blocking code, and assertions of the thread rules."""

import asyncio
import threading
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import partial

from django.conf import settings
from django.urls import set_script_prefix

_DATABASE_THREAD_NAME = "database"


def _set_script_prefix() -> None:
    """Django stores the sub-path for each thread, and only sets it in a request's thread."""
    set_script_prefix(settings.FORCE_SCRIPT_NAME or "/")


# One thread keeps one connection open, and applies the loop's writes in submission order.
_database_executor = ThreadPoolExecutor(1, _DATABASE_THREAD_NAME, _set_script_prefix)
_worker_executor = ThreadPoolExecutor(8, "worker", _set_script_prefix)
# Separate, so that slow checkpoints cannot delay a frame or a page.
_render_executor = ThreadPoolExecutor(4, "render", _set_script_prefix)


async def run_in_database_thread[**P, T](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """For short queries. `function` runs even if the caller is cancelled."""
    call = partial(function, *args, **kwargs)
    return await asyncio.shield(
        asyncio.get_running_loop().run_in_executor(_database_executor, call)
    )


async def flush_database_queue() -> None:
    """Wait for every call that was submitted to the database thread before this one."""
    await run_in_database_thread(lambda: None)


async def run_in_worker_thread[**P, T](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    """For slow calls, which may use the database. A cancelled caller still waits for the call."""
    call = partial(function, *args, **kwargs)
    future = asyncio.get_running_loop().run_in_executor(_worker_executor, call)
    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        await asyncio.wait([future])
        raise


async def run_in_render_thread[**P, T](
    function: Callable[P, T], *args: P.args, **kwargs: P.kwargs
) -> T:
    call = partial(function, *args, **kwargs)
    return await asyncio.get_running_loop().run_in_executor(_render_executor, call)


def is_loop_thread(loop: asyncio.AbstractEventLoop | None) -> bool:
    try:
        return asyncio.get_running_loop() is loop
    except RuntimeError:
        return False


def assert_may_wait_for_loop(loop: asyncio.AbstractEventLoop) -> None:
    """The loop waits for the database thread, so neither of them may block on the loop."""
    thread_name = threading.current_thread().name
    assert not is_loop_thread(loop), "A blocking request was made in the event loop."
    assert not thread_name.startswith(_DATABASE_THREAD_NAME), (
        f"A blocking request was made in the thread {thread_name}."
    )
